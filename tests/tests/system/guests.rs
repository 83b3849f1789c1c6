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

const LATE_MODULE: &str = "
    profiler-agent 2>agent.log &
    until profctl top 2>/dev/null | grep -q '_.k.'; do dd if=/dev/zero of=/dev/null bs=1M count=100 2>/dev/null; done
    insmod /modules/brd.ko
    for round in $(seq 60); do
        dd if=/dev/zero of=/dev/ram0 bs=1M count=16 conv=fsync 2>/dev/null
        if profctl export --format folded -o - | grep -q '__submit_bio_.k.;.*brd_'; then break; fi
    done
    profctl top --by file --sort total -n 0 >&2
    profctl export --format folded -o -";

fn sampling_works_on(series: &str) {
    let scratch = Scratch::with("stacks");
    scratch.build("gcc -o mergeable", "mergeable.c").build("gcc -o split", "split.c");
    let mut guest = Guest::new(&scratch, series);
    guest.program("stacks").program("mergeable").program("split").module("brd");
    guest
        .step("command", "profctl record -F 99 -o out.folded -- stacks altstack 2; cat out.folded");
    for mode in crate::UNWIND_MODES {
        guest.step(mode, &format!("mode={mode}{WHOLE_HOST}"));
    }
    let results = guest.step("cgroup", ONE_CGROUP).step("module", LATE_MODULE).run();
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
        // An idle CPU is sampled only while it handles an interrupt.
        assert_eq!(
            profile
                .with("swapper*")
                .without("*softirqs_[k]")
                .without("*softirq_[k]")
                .without("*irq_exit_rcu_[k]")
                .total(),
            0,
            "{profile}"
        );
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
    assert!(
        profile("module").count("__submit_bio_[k];..;brd_*") > 0
            && results["module"].stderr.contains("[brd]"),
        "{}",
        profile("module")
    );
}

#[test]
fn sampling_works_on_linux_6_1_for_a_command_a_cgroup_the_whole_host_and_a_later_module() {
    sampling_works_on("6.1");
}

#[test]
fn sampling_works_on_linux_6_12_for_a_command_a_cgroup_the_whole_host_and_a_later_module() {
    sampling_works_on("6.12");
}
