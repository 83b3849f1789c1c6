//! Hosts that allow less, and CPUs that come and go. These take a guest.

use system_tests::folded::Folded;
use system_tests::guest::Guest;
use system_tests::scratch::Scratch;

/// Another user's process, whose file only that user can read.
const START: &str = "
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    echo 1 >/proc/sys/kernel/kptr_restrict
    chown someone /usr/bin/stacks
    chmod 700 /usr/bin/stacks
    su someone -c 'exec stacks zeros 600' >/dev/null 2>&1 &
    echo $! >pid";

const RECORD: &str = "profctl record -F 99 -d 1 --pid $(cat pid) --format folded -o -";

#[test]
fn with_less_allowed_it_works_with_less_and_says_so_or_names_what_is_missing() {
    let scratch = Scratch::with("stacks");
    let mut guest = Guest::new(&scratch, "6.1");
    guest.program("stacks").program("/usr/bin/setpriv").step("start", START);
    let without = |capabilities: &str| {
        format!("/usr/bin/setpriv --bounding-set -{} {RECORD}", capabilities.replace(' ', ",-"))
    };
    for capabilities in [
        "sys_admin",
        "sys_admin bpf",
        "sys_admin perfmon",
        "sys_admin checkpoint_restore",
        "sys_ptrace",
        "dac_read_search dac_override",
        "syslog",
    ] {
        guest.step(&capabilities.replace(' ', "+"), &without(capabilities));
    }
    let with = |setting: &str, value: u32, command: &str| {
        format!(
            "file=/proc/sys/kernel/{setting}; old=$(cat $file); trap 'echo $old >$file' EXIT; echo {value} >$file; {command}"
        )
    };
    guest
        .step("paranoid", &with("perf_event_paranoid", 3, &without("sys_admin")))
        .step("kptr", &with("kptr_restrict", 2, RECORD));
    guest
        .step("rate", &with("perf_event_max_sample_rate", 250, &RECORD.replace("-F 99", "-F 999")));
    let results =
        guest.step("btf", &format!("mount -t tmpfs none /sys/kernel/btf; {RECORD}")).run();

    let whole = "main;read_zeros;..;read_zero_[k]";
    for (step, warning, named) in [
        ("sys_admin", "", whole),
        ("sys_admin+checkpoint_restore", "without CAP_CHECKPOINT_RESTORE", whole),
        ("sys_ptrace", "without CAP_SYS_PTRACE", "read_zero_[k]"),
        ("dac_read_search+dac_override", "without CAP_DAC_READ_SEARCH", "read_zero_[k]"),
        ("syslog", "grant CAP_SYSLOG", "main;read_zeros"),
        ("kptr", "kptr_restrict", "main;read_zeros"),
        ("rate", "sampling at 250 Hz", whole),
    ] {
        let finished = results[step].ok();
        assert!(
            finished.stderr.contains(warning) && Folded::parse(&finished.stdout).count(named) > 5,
            "{step}: {finished:?}"
        );
    }
    for (step, cause) in [
        ("sys_admin+bpf", "needs CAP_BPF"),
        ("sys_admin+perfmon", "needs CAP_PERFMON"),
        ("paranoid", "cannot open a perf event"),
        ("btf", "has no BTF"),
    ] {
        results[step].assert_refused(1, cause);
    }
    assert!(results["paranoid"].stderr.contains("perf_event_paranoid is 3"));
}

#[test]
fn a_cpu_that_is_offline_at_the_start_and_one_that_goes_and_comes_back_are_sampled() {
    let scratch = Scratch::with("split");
    let mut guest = Guest::new(&scratch, "6.12");
    let online = |state: u8| format!("echo {state} >/sys/devices/system/cpu/cpu1/online");
    let sampled = "taskset -c 1 split & until profctl export --pid $! --focus three --format folded -o - 2>/dev/null; do sleep 0.5; done; kill $!";
    guest.program("split").step(
        "start",
        &format!(
            "{}; profiler-agent >/dev/null 2>&1 & until profctl status; do sleep 0.5; done",
            online(0)
        ),
    );
    guest.step("late", &format!("{}; {sampled}", online(1)));
    let results = guest.step("back", &format!("{}; {}; {sampled}", online(0), online(1))).run();
    for step in ["late", "back"] {
        assert!(Folded::parse(&results[step].ok().stdout).count("main;three") > 0);
    }
}

#[test]
fn softirqs_on_an_idle_cpu_are_in_a_profile_of_the_whole_host_and_idleness_is_not() {
    let scratch = Scratch::with("datagrams");
    // The second CPU does nothing but receive what the first one sends. An emulator may deliver nearly all
    // of its clock's interrupts at the start of a softirq, so it takes a while to get some from further in.
    let record = "taskset -c 0 profctl record --all -F 499 --format folded -o -";
    let load = format!(
        "ip link set lo up; echo 2 >/sys/class/net/lo/queues/rx-0/rps_cpus
        taskset -c 0 datagrams 60 & {record} -d 12; kill $!"
    );
    let mut guest = Guest::new(&scratch, "6.12");
    let results = guest
        .program("datagrams")
        .step("load", &load)
        .step("idle", &format!("{record} -d 2 || :"))
        .run();
    let [loaded, idle] =
        ["load", "idle"].map(|step| Folded::parse(&results[step].ok().stdout).with("swapper*"));
    assert!(loaded.count("net_rx_action_[k]") > 50, "{loaded}");
    // Two idle CPUs would have 2,000 samples.
    assert!(
        idle.total() < 200
            && loaded.share("*softirq_[k]") + loaded.share("handle_softirqs_[k]") > 0.8,
        "{idle}{loaded}"
    );
}
