//! Tracing kernel functions, which is done only in guests.

use std::collections::BTreeMap;

use system_tests::folded::Folded;
use system_tests::guest::{Guest, TRACED, bpftrace_until};
use system_tests::process::{Finished, Run};
use system_tests::scratch::Scratch;

const BACKENDS: [&str; 2] = ["kprobe", "fentry"];

/// Two tracers at once. `-C` sees no sleep as slow.
pub const SLEEPS: &str = r#"
    hold calls sleeps
    tracer on-cpu profctl funcslower --backend $backend -p $held -C do_nanosleep 190000
    tracer wall profctl funcslower --backend $backend -p $held --stacks --format json do_nanosleep 190000
    release
    cat wall.out; cat wall.err on-cpu.err on-cpu.out >&2"#;

const RULE_FOR_A_UNIT: &str = r#"
    echo 'slow_calls: [{functions: do_nanosleep, threshold: 150ms, unit: naps}]' >rules.yaml
    profiler-agent --config rules.yaml 2>agent.log &
    until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 1; done
    mkdir -p /sys/fs/cgroup/system.slice/naps.service
    sh -c 'echo $$ >/sys/fs/cgroup/system.slice/naps.service/cgroup.procs; while :; do echo | calls sleeps; done' >/dev/null &
    until [ -n "$(profctl slow 2>/dev/null)" ]; do sleep 1; done
    profctl slow --format json
    profctl export --kind off-cpu --unit naps --format folded -o - >&2
    kill $! $(pidof profiler-agent)"#;

/// The file system starts out the same for each tracer.
const FRESH_DISK: &str = "
    umount /mnt 2>/dev/null || true
    mkdir -p /mnt; cp /disk.img /tmp/disk.img; mount -t ext4 -o loop /tmp/disk.img /mnt
    cd /mnt; hold calls files 20; cd /work";

/// The functions are counted in ftrace's own list, which has those that anything is attached to.
const NOTHING_LEFT: &str = r#"
    attached() { wc -l </sys/kernel/tracing/enabled_functions; }
    before=$(attached)
    ulimit -n 1024
    for signal in INT KILL; do
        tracer wide  profctl funccount "$glob"
        echo $(($(attached) - before)) attached
        ls /mnt >/dev/null
        kill -$signal $tracer; wait $tracer || true
        cat wide.out >&2
        for second in $(seq 100); do [ $(attached) -gt $before ] || break; sleep 1; done
        echo $(($(attached) - before)) left
    done"#;

fn guest<'a>(scratch: &'a Scratch, series: &str) -> Guest<'a> {
    let mut guest = Guest::new(scratch, series);
    guest.program("calls");
    guest
}

pub fn assert_exactly_the_slow_sleeps(finished: &Finished) {
    assert_eq!(finished.events().len(), 5, "{finished:?}");
    for event in finished.events() {
        let stack = Vec::from_iter(
            event["stack"]
                .as_array()
                .unwrap()
                .iter()
                .map(|name| name.as_str().unwrap().to_string()),
        );
        let stack = Folded(vec![(stack, 100)]);
        stack.assert_whole("*", "sleeps;nap;..;hrtimer_nanosleep_[k];do_nanosleep_[k]");
        assert!(
            event["duration_ns"].as_u64() >= Some(200_000_000)
                && stack.0[0].0.last().unwrap() == "do_nanosleep_[k]",
            "{event}"
        );
    }
    for counts in [
        "25 calls timed: 5 sent from the kernel, and 20 under",
        "25 calls timed: 0 sent from the kernel, and 25 under",
    ] {
        assert!(
            finished.stderr.contains(counts) && !finished.stderr.contains("/* do_nanosleep */"),
            "{}",
            finished.stderr
        );
    }
}

fn timing_works_on(series: &str) {
    let scratch = Scratch::with("calls");
    let mut guest = guest(&scratch, series);
    for backend in BACKENDS {
        guest.step(backend, &format!("{TRACED}backend={backend}{SLEEPS}"));
        let crowd = format!(
            "hold calls crowd 200; tracer t profctl funclatency --backend {backend} -p $held --format json do_nanosleep"
        );
        guest.step(
            &format!("crowd-{backend}"),
            &format!("{TRACED}{crowd}; release; cat t.out; cat t.err >&2"),
        );
    }
    let counted = |glob: &str| {
        format!(
            "{TRACED}hold calls sleeps; tracer t profctl funccount -p $held --format json '{glob}'; release; cat t.out; cat t.err >&2"
        )
    };
    guest.step(
        "variants",
        &counted("{finish_task_switch,sys_clock_nanosleep,_raw_spin_lock,do_int3}"),
    );
    guest.step(
        "twice",
        "profctl funccount -d 0.1 type_show >&2; profctl funccount --dry-run type_show",
    );
    guest
        .step("by-name", "profctl funccount --dry-run sys_nanosleep")
        .step("misspelt", "profctl funccount do_nanoslep");
    guest.step("none", "profctl funccount _raw_spin_lock").step("all", "profctl funccount '*'");
    guest.step("wide", &format!("{TRACED}hold calls files 5; tracer t profctl funcslower -p $held --format json 'vfs_*' 0; release; cat t.out"));
    guest.step("off-cpu", " profctl record --off-cpu -F 9 -d 1 -p 1 -o out.folded; cat out.folded");
    let results = guest.step("rule", RULE_FOR_A_UNIT).run();

    for backend in BACKENDS {
        assert_exactly_the_slow_sleeps(&results[backend]);
        let crowd = &results[&format!("crowd-{backend}")];
        let missed = crowd
            .stderr
            .lines()
            .find_map(|line| line.split_once(" calls were not timed")?.0.parse().ok());
        assert_eq!(crowd.json()["count"].as_u64().unwrap() + missed.unwrap_or(0), 200, "{crowd:?}");
        assert!(backend == "kprobe" || missed.is_none());
    }
    let variants = counts(&results["variants"]);
    assert!(
        variants["__x64_sys_clock_nanosleep"] == 25 && variants["finish_task_switch.isra.0"] >= 25,
        "{variants:?}"
    );
    for refusal in
        ["Not tracing _raw_spin_lock: lock, RCU", "Not tracing do_int3: the kernel refused"]
    {
        assert!(results["variants"].stderr.contains(refusal), "{}", results["variants"].stderr);
    }
    assert!(results["twice"].ok().stdout.lines().count() >= 2);
    assert_eq!(results["by-name"].ok().stdout, "__x64_sys_nanosleep\n");
    assert!(results["misspelt"].stderr.contains("did you mean do_nanosleep"));
    results["none"].assert_refused(1, "cannot be traced");
    results["all"].assert_refused(1, "the limit is 4096");
    assert_eq!(
        results["wide"].events().iter().filter(|event| event["function"] == "vfs_open").count(),
        5,
        "{:?}",
        results["wide"]
    );
    Folded::parse(&results["off-cpu"].ok().stdout)
        .assert_whole("[asleep]", "do_syscall_64_[k];..;[asleep]");
    assert!(
        results["rule"]
            .events()
            .iter()
            .all(|event| event["comm"] == "calls" && event["function"] == "do_nanosleep"),
        "{:?}",
        results["rule"]
    );
    Folded::parse(&results["rule"].stderr).assert_whole(
        "do_nanosleep_[k]",
        "sleeps;nap;..;do_nanosleep_[k];schedule_[k];__schedule_[k]",
    );
}

fn counts(finished: &Finished) -> BTreeMap<String, u64> {
    let rows = finished.json()["rows"].as_array().unwrap().clone();
    rows.iter()
        .map(|row| (row["name"].as_str().unwrap().into(), row["count"].as_u64().unwrap()))
        .collect()
}

#[test]
fn kernel_functions_are_timed_on_linux_6_1() {
    timing_works_on("6.1");
}

#[test]
fn kernel_functions_are_timed_on_linux_6_12() {
    timing_works_on("6.12");
}

/// Single kprobes are slow to remove, so on 6.1 the glob is narrower. `make bench` runs the wide one there.
fn ext4_is_traced_on(series: &str, glob: &str, at_least: usize) {
    let scratch = Scratch::with("calls");
    scratch
        .run("mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 disk.img 16M")
        .finish()
        .ok();
    let mut guest = guest(&scratch, series);
    guest.copy("disk.img", "/disk.img").module("loop").program("/usr/bin/bpftrace");
    guest.step("set-up", "insmod /modules/loop.ko; mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug");
    let on_disk = |tracer: &str| {
        format!("{TRACED}{FRESH_DISK}\ntracer t {tracer}; release; cat t.out; cat t.err >&2")
    };

    let functions = ["cr", "mark", "da_w", "file", "get"]
        .map(|start| format!("kprobe:ext4_{start}*"))
        .join(",");
    let script = format!(
        "{functions} /pid == '$held'/ {{ @[probe] = count(); }} {}",
        bpftrace_until("$held")
    );
    // Both watch one run, because some of the counts depend on when the clock ticks.
    let both = format!(
        "bpftrace -e '{script}'; tracer ours profctl funccount -p $held --format json '{glob}'"
    );
    guest.step("bpftrace", &on_disk(&both)).step("ours", "cat ours.out");
    for backend in BACKENDS {
        guest.step(
            backend,
            &on_disk(&format!("profctl functrace --backend {backend} -p $held ext4_create")),
        );
    }
    let results = guest
        .step("left", &format!("{TRACED}glob='{glob}'{NOTHING_LEFT}"))
        .step("limit", "ulimit -n 1024; profctl funcslower --backend fentry 'ext4*' 1")
        .run();

    let ours = counts(&results["ours"]);
    let line = |line: &str| {
        line.strip_prefix("@[kprobe:")?
            .split_once("]: ")
            .map(|(name, count)| (name.to_string(), count.parse::<u64>().unwrap()))
    };
    let theirs = BTreeMap::from_iter(results["bpftrace"].ok().stdout.lines().filter_map(line));
    assert!(theirs.len() >= 8 && ours["ext4_create"] == 20, "{theirs:?} {ours:?}");
    assert!(
        theirs.iter().all(|(name, count)| ours.get(name) == Some(count)),
        "{theirs:?} {ours:?}"
    );
    for backend in BACKENDS {
        let lines = &results[backend].ok().stdout;
        let is_right = |line: &&str| {
            ["path_openat", "lookup_open"]
                .iter()
                .any(|caller| line.contains(&format!(": ext4_create <-{caller}")))
        };
        assert_eq!(lines.lines().filter(is_right).count(), 20, "{lines}");
    }
    let left = Vec::from_iter(
        results["left"]
            .ok()
            .stdout
            .lines()
            .map(|line| line.split(' ').next().unwrap().parse::<usize>().unwrap()),
    );
    assert!(
        left[0] >= at_least
            && left[2] >= at_least
            && left[1] + left[3] == 0
            && results["left"].stderr.contains("FUNC"),
        "{:?}",
        results["left"]
    );
    results["limit"].assert_refused(1, "the limit (ulimit -n) is 1024");
}

#[test]
fn ext4_is_traced_on_linux_6_1_as_bpftrace_sees_it() {
    ext4_is_traced_on("6.1", "ext4_{cr,mark,da_w,file,get}*", 30);
}

#[test]
fn ext4_is_traced_on_linux_6_12_as_bpftrace_sees_it() {
    ext4_is_traced_on("6.12", "ext4*", 500);
}
