//! What must not be done to a shared host, and what depends on Debian's own kernels.

use system_tests::folded::Folded;
use system_tests::guest::Guest;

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

fn sampling_works_on(series: &str) {
    let scratch = Scratch::with("stacks");
    scratch.build("gcc -o mergeable", "mergeable.c").build("gcc -o split", "split.c");
    let mut guest = Guest::new(&scratch, series);
    guest.program("stacks").program("mergeable").program("split");
    guest
        .step("command", "profctl record -F 99 -o out.folded -- stacks altstack 2; cat out.folded");
    for mode in crate::UNWIND_MODES {
        guest.step(mode, &format!("mode={mode}{WHOLE_HOST}"));
    }
    let results = guest.step("cgroup", ONE_CGROUP).run();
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
}

#[test]
fn sampling_works_on_linux_6_1_for_a_command_a_cgroup_and_the_whole_host() {
    sampling_works_on("6.1");
}

#[test]
fn sampling_works_on_linux_6_12_for_a_command_a_cgroup_and_the_whole_host() {
    sampling_works_on("6.12");
}
