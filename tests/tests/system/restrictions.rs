//! Kernels and privileges that allow less than usual.

use system_tests::built;
use system_tests::folded::Folded;
use system_tests::guest::{Guest, SERIES};
use system_tests::process::Run;
use system_tests::scratch::Scratch;

#[test]
fn lockdown_is_named_in_a_guest_with_or_without_securityfs() {
    const MOUNT: &str = "/sys/kernel/security";
    let scratch = Scratch::default();
    for series in SERIES {
        let lock = |mode| format!("echo {mode} >{MOUNT}/lockdown; profctl doctor");
        let results = Guest::new(&scratch, series)
            .step("integrity", &format!("mount -t securityfs none {MOUNT}; {}", lock("integrity")))
            .step("doctor", &lock("confidentiality"))
            .step("record", "profctl record -- true")
            .step("blind-doctor", &format!("umount {MOUNT}; profctl doctor"))
            .step("blind-record", "profctl record -- true")
            .run();
        results["integrity"].ok();
        for doctor in [&results["doctor"], &results["blind-doctor"]] {
            let names_it =
                |line: &str| line.starts_with("blocked") && line.contains("confidentiality");
            assert!(doctor.status == Some(1) && doctor.stdout.lines().any(names_it), "{doctor:?}");
        }
        results["record"].assert_refused(125, "lockdown is in confidentiality mode");
        results["blind-record"].assert_refused(125, "lockdown in confidentiality mode");
    }
}

#[test]
fn an_old_kernel_is_refused_by_name_unless_it_has_the_backports() {
    const BTF: &str = "/sys/kernel/btf/vmlinux";
    let scratch = Scratch::default();
    let mut types = std::fs::read(BTF).unwrap();
    let name = types.windows(10).position(|bytes| bytes == b"\0bpf_loop\0").unwrap();
    types[name + 1] = b'x';
    scratch.write("without-loop", types);
    let as_old = |types: &str, arguments: &str| {
        let script = format!("mount --bind {types} {BTF}; exec setarch --uname-2.6 $0 {arguments}");
        scratch.run("unshare -m sh -ec").arg(script).arg(built("profctl")).finish()
    };
    let doctor = as_old("without-loop", "doctor");
    let first = doctor.stdout.lines().next().unwrap();
    assert!(first.starts_with("blocked") && first.contains("Linux 2.6."), "{doctor:?}");
    as_old("without-loop", "record -- true").assert_refused(125, "is too old");
    as_old(BTF, "record -- true").ok();
}

#[test]
fn parsers_work_with_cap_setuid_and_without_cap_setgid() {
    let scratch = Scratch::with("split");
    let line = "setpriv --bounding-set -setgid profctl record -o out.folded -- ./split 0.3";
    scratch.run(line).finish().ok();
    Folded::parse(&scratch.read("out.folded")).assert_whole("three", "main;three");
}
