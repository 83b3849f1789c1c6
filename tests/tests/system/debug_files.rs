//! Names from beyond the binary: debug files, debuginfod, and code that the kernel loads later.

use std::net::TcpStream;
use std::process::Stdio;

use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::held::{held, release};
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::servers::free_address;
use system_tests::{pprof, wait_for};

/// `app` is stripped, and links to `app.debug`, which is in `kept/`. `kept/other` is of another build.
fn stripped(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch
        .build(&format!("gcc -g {flags} -o app"), "split.c")
        .build(&format!("gcc -g {flags} -Dthree=wrong -o other"), "split.c");
    let script = "mkdir kept; mv other kept; objcopy --only-keep-debug app kept/app.debug; strip app; objcopy --add-gnu-debuglink=kept/app.debug app";
    scratch.shell(script);
    scratch
}

fn hottest(profile: &Folded) -> &str {
    profile.0.iter().max_by_key(|(_, count)| count).unwrap().0.last().unwrap()
}

fn hottest_of(scratch: &Scratch, command: &str) -> String {
    let (profile, _) = scratch.record(&format!("-- {command}"));
    assert_eq!(profile.count("wrong"), 0);
    hottest(&profile).into()
}

#[test]
fn a_debug_file_is_used_only_when_it_is_of_this_build() {
    // Without a build id, the link's checksum decides.
    for flags in ["", "-Wl,--build-id=none"] {
        let scratch = stripped(flags);
        assert!(hottest_of(&scratch, "./app 0.2").starts_with("app+0x"));
        scratch.shell("cp kept/other app.debug");
        assert!(hottest_of(&scratch, "./app 0.2").starts_with("app+0x"));
        scratch.shell("mkdir .debug; cp kept/app.debug .debug");
        assert_eq!(hottest_of(&scratch, "./app 0.2"), "inlined");
    }
}

#[test]
fn beside_a_debug_file_of_another_build_the_symbol_table_still_counts() {
    let scratch = stripped("-rdynamic");
    scratch.shell("cp kept/other app.debug");
    assert_eq!(hottest_of(&scratch, "./app 0.2"), "three");
}

#[test]
fn a_debug_file_that_is_only_inside_the_container_is_found_by_build_id() {
    let scratch = stripped("-static -Wl,--build-id=0x0123456789abcdef01");
    scratch.shell("mkdir -p root/usr/lib/debug/.build-id/01; mv app root; cp kept/app.debug root/usr/lib/debug/.build-id/01/23456789abcdef01.debug");
    // It ends before its first block is named.
    assert_eq!(hottest_of(&scratch, "unshare --mount chroot root /app 0.2"), "inlined");
}

#[test]
fn minidebuginfo_names_a_stripped_binary() {
    let scratch = stripped("");
    scratch.shell("objcopy --strip-debug kept/app.debug mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz app");
    assert_eq!(hottest_of(&scratch, "./app 0.2"), "three");
}

#[test]
fn dwarf_that_dwz_has_shared_between_files_is_read() {
    let scratch = Scratch::default();
    scratch
        .build("gcc -g -o app", "split.c")
        .shell("cp app twin; dwz -m shared.debug -M $PWD/shared.debug app twin");
    assert!(scratch.run("readelf -S app").text().contains(".gnu_debugaltlink"));
    scratch.record("-o out.pprof -- ./app 0.2").0.assert_whole("three", "main;three");
    let has_its_line = |sample: &pprof::Sample| {
        sample.names[0] == "three" && sample.places[0].contains("split.c:")
    };
    assert!(pprof::read(scratch.path("out.pprof")).iter().any(has_its_line));
}

#[test]
fn debuginfod_is_asked_only_when_the_environment_names_it() {
    let scratch = stripped("");
    let address = free_address();
    let line =
        format!("debuginfod -d index.sqlite -F -p {} kept", address.rsplit(':').next().unwrap());
    // This server listens on every address, so it gets a network of its own, with only loopback.
    let server = scratch
        .run("unshare --net sh -c")
        .arg(format!("busybox ip link set lo up; exec {line}"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .start();
    wait_for("the server", || {
        scratch
            .read(&format!("/proc/{}/comm", server.pid()))
            .starts_with("debuginfod")
            .then_some(())
    });
    assert!(TcpStream::connect(&address).is_err());
    let record = |urls: &str| {
        let mut command = scratch.run(&format!(
            "nsenter --net -t {} profctl record -o out.folded -- ./app 0.2",
            server.pid()
        ));
        command
            .env("DEBUGINFOD_URLS", urls)
            .env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"))
            .env("NO_PROXY", "127.0.0.1")
            .finish()
            .ok();
        hottest(&Folded::parse(&scratch.read("out.folded"))).to_string()
    };
    wait_for("the server to have indexed the file", || {
        // Until then it answers 404, which would be remembered.
        scratch.shell("rm -rf cache");
        (record(&format!("http://{address}/")) == "inlined").then_some(())
    });
    assert!(record("").starts_with("app+0x"));
}

#[test]
fn a_bpf_program_that_is_loaded_after_the_agent_has_its_own_name() {
    let scratch = Scratch::with("calls");
    let mut program = held(&scratch, "./calls forever");
    let agent = Agent::start(&scratch, "frequency: 999", &format!("--pid {}", program.pid()));
    release(&mut program);
    wait_for("the kernel's symbols to be read", || {
        Some(agent.wait_for_samples(1)).filter(|_| agent.folded("").count("*_[k]") > 0)
    });
    let _tracer = scratch
        .run(&format!("profctl funclatency -p {} ./calls:quick", program.pid()))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .start();
    wait_for("its name", || {
        (agent.folded("").with("bpf_prog_*").count("*_enter_by_probe_[k]") > 0).then_some(())
    });
}
