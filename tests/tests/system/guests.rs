//! What must not be done to a shared host, and what depends on Debian's own kernels.

use system_tests::folded::Folded;
use system_tests::guest::Guest;
use system_tests::project;
use system_tests::scratch::Scratch;

const WHOLE_HOST: &str = "
    mergeable &
    echo 0 >/sys/kernel/mm/ksm/sleep_millisecs
    echo 1 >/sys/kernel/mm/ksm/run
    stacks zeros 600 &
    profctl record --all -F 99 -d 4 --unwind $mode --format folded -o -
    echo 0 >/sys/kernel/mm/ksm/run
    killall mergeable stacks";

const ONE_CGROUP: &str = "
    mkdir -p /sys/fs/cgroup/outer/inner
    split &
    sh -c 'echo $$ >/sys/fs/cgroup/outer/inner/cgroup.procs; exec stacks sort 600' &
    profctl record --cgroup /outer -F 99 -d 3 --format folded -o -
    sh -c 'echo $$ >/sys/fs/cgroup/outer/cgroup.procs; exec sleep 600' &
    sleep 1
    profctl record --cgroup /outer --off-cpu -F 9 -d 1 --format folded -o - >&2
    kill $!
    killall split stacks";

/// The workload is another user's, and only that user can read its file.
const AS_A_SERVICE: &str = "
    chown someone /usr/bin/stacks
    chmod 700 /usr/bin/stacks
    systemctl start profiler-agent
    grep -E '^(Uid|CapEff)' /proc/$(systemctl show -P MainPID profiler-agent)/status >&2
    su someone -c 'exec stacks zeros 600' &
    until [ $(profctl top --pid $! --format csv 2>/dev/null | awk -F, '$1 == \"read_zeros\" { n = $3 } END { print n + 0 }') -gt 200 ]; do sleep 1; done
    profctl export --pid $! --format folded -o -
    kill $!";

fn sampling_works_on(series: &str) {
    let scratch = Scratch::with("stacks");
    scratch.build("gcc -o mergeable", "mergeable.c").build("gcc -o split", "split.c");
    let mut guest = Guest::new(&scratch, series);
    guest.under_systemd().program("stacks").program("mergeable").program("split");
    guest.copy(
        project().join("deploy/profiler-agent.service"),
        "/etc/systemd/system/profiler-agent.service",
    );
    guest
        .step("command", "profctl record -F 99 -o out.folded -- stacks altstack 2; cat out.folded");
    for mode in crate::UNWIND_MODES {
        guest.step(mode, &format!("mode={mode}{WHOLE_HOST}"));
    }
    guest
        .step("cgroup", ONE_CGROUP)
        .step("service", AS_A_SERVICE)
        .step("status", "profctl status --format json");
    guest.step("outsider", "su someone -c 'profctl status'");
    let results = guest
        .step("stop", "systemctl stop profiler-agent; systemctl show -p Result profiler-agent")
        .run();
    let profile = |step: &str| Folded::parse(&results[step].ok().stdout);

    profile("command").assert_whole("spin", "main;take_signal;interrupted;*;handler;spin");
    assert!(!results["command"].stderr.contains(" 0.0% walked in BPF"));
    for profile in crate::UNWIND_MODES.map(profile) {
        profile.assert_whole("read_zero_[k]", "main;read_zeros;..;vfs_read_[k];read_zero_[k]");
        let kernel_thread = profile.with("ksmd");
        kernel_thread.assert_whole("ksm_scan_thread_[k]", "kthread_[k];ksm_scan_thread_[k]");
        assert!(
            kernel_thread
                .0
                .iter()
                .all(|(stack, _)| stack[1..].iter().all(|name| name.ends_with("_[k]"))),
            "{kernel_thread}"
        );
        assert_eq!(profile.count("swapper*"), 0);
    }
    profile("cgroup").assert_whole("spin", "main;sort;..;spin");
    assert_eq!(profile("cgroup").count("split"), 0);
    assert!(
        results["cgroup"]
            .stderr
            .lines()
            .any(|line| line.starts_with("sleep;") && line.contains("[asleep]")),
        "{:?}",
        results["cgroup"]
    );

    profile("service").assert_whole("read_zero_[k]", "main;read_zeros;..;read_zero_[k]");
    assert!(
        results["service"].stderr.contains("Uid:\t900\t900"),
        "{:?}",
        results["service"].stderr
    );
    assert!(results["status"].json()["walks_in_kernel"].as_u64() > Some(100));
    results["outsider"].assert_refused(1, "you may not open");
    assert_eq!(results["stop"].ok().stdout, "Result=success\n");
}

#[test]
fn sampling_works_on_linux_6_1_as_root_and_as_the_shipped_service() {
    sampling_works_on("6.1");
}

#[test]
fn sampling_works_on_linux_6_12_as_root_and_as_the_shipped_service() {
    sampling_works_on("6.12");
}
