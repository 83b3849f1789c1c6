//! Two hours of processes, probes and clients that come and go. Nothing may go on growing.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, UNIX_EPOCH};

use nix::sys::signal::Signal;
use profiler_agent::sys::usage::Usage;
use system_tests::agent::Agent;
use system_tests::cgroup::Cgroup;
use system_tests::generated::Random;
use system_tests::growth::{self, EARLIEST_START, MAX_MIB, MINUTES, WARM_UP_MINUTES};
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::servers::free_address;

const CLIENTS: u64 = 20;
const RULES: &str = "slow_calls: [{functions: './calls:nap', threshold: 1ms}]";
/// Each round has a binary that was never seen before, a compiler, an interpreter, a JVM, threads and slow calls.
const CHURN: &str = "while :; do
    gcc -O1 -o fresh WORKLOADS/split.c; timeout 0.2 ./fresh || :; rm fresh
    timeout 0.3 /usr/bin/python3 WORKLOADS/orders.py || :
    timeout 3 java WORKLOADS/Chain.java plain >/dev/null || :
    echo | timeout 0.3 ./calls stalls 1 >/dev/null || :
    for turn in $(seq 20); do ls /usr/bin >/dev/null; done
    echo >>rounds
done";
/// No range is longer than the warm-up, so the minutes that are compared read as much.
const QUERIES: [&str; 8] = [
    "profctl top --once",
    "profctl top --once --by process --since 5m",
    "profctl top --once --kind off-cpu",
    "profctl export --since 20m --format folded -o -",
    "profctl export --since 20s --format capture -o -",
    "profctl status",
    "curl -sSf http://ADDRESS/metrics",
    "curl -sSf http://ADDRESS/debug/pprof/profile?since=2m",
];
const FIGURES: [&str; 5] = ["RSS, MiB", "BPF maps, MiB", "descriptors", "threads", "BPF objects"];

/// The most of each figure in one minute, and the least RSS in MiB.
fn watch_a_minute(pid: &str, mut halfway: impl FnMut()) -> ([u64; FIGURES.len()], f64) {
    let (mut most, mut least_bytes) = ([0; FIGURES.len()], u64::MAX);
    for second in 0..60 {
        sleep(Duration::from_secs(1));
        if second % 20 == 10 {
            halfway();
        }
        let Usage { resident_bytes, map_bytes, descriptors, threads, bpf_objects, .. } =
            Usage::of(pid);
        let now = [
            resident_bytes >> 20,
            map_bytes >> 20,
            descriptors as u64,
            threads as u64,
            bpf_objects as u64,
        ];
        most = std::array::from_fn(|index| most[index].max(now[index]));
        least_bytes = least_bytes.min(resident_bytes);
    }
    (most, least_bytes as f64 / f64::from(1 << 20))
}

fn minute_of_the_hour() -> usize {
    (UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 % 60) as usize
}

pub fn run() {
    // In the last minute, the hour could end before the first reading.
    while !(EARLIEST_START..59).contains(&minute_of_the_hour()) {
        sleep(Duration::from_secs(1));
    }
    let (scratch, cgroup, address) = (Scratch::with("calls"), Cgroup::default(), free_address());
    let config = |rules| format!("data_dir: data\nhttp: {address}\n{rules}");
    let agent = Agent::start(&scratch, &config(RULES), &format!("--cgroup {}", cgroup.0.display()));
    let script = CHURN.replace("WORKLOADS", &workload("").display().to_string());
    let _churn = cgroup.shell(scratch.command("sh"), &script).start();
    agent.wait_for_samples(500);

    let (is_over, answered, traced) =
        (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
    let repeat = |commands: &[&str], count: &AtomicU64, seed| {
        let mut random = Random(seed);
        while !is_over.load(Relaxed) {
            let line =
                commands[random.below(commands.len() as u64) as usize].replace("ADDRESS", &address);
            scratch.run(&line).stdout(Stdio::null()).finish().ok();
            count.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(random.below(8000)));
        }
    };
    let start = minute_of_the_hour();
    println!("The most in each minute: {FIGURES:?}, and the least RSS");
    let (minutes, least_mib): (Vec<_>, Vec<_>) = scope(|threads| {
        for seed in 1..=CLIENTS {
            let (repeat, answered) = (&repeat, &answered);
            threads.spawn(move || repeat(&QUERIES, answered, seed));
        }
        threads.spawn(|| repeat(&["profctl funclatency -d 2 ./calls:nap"], &traced, 1));
        let mut rules = ["", RULES].into_iter().cycle();
        let minutes = (0..MINUTES)
            .map(|minute| {
                // A reload starts a new pipeline, which would hide a leak in the old. So they end early.
                let (most, least) = watch_a_minute(&agent.process.pid(), || {
                    if minute < WARM_UP_MINUTES / 2 {
                        scratch.write("agent.yaml", config(rules.next().unwrap()));
                        agent.process.signal(Signal::SIGHUP);
                    }
                });
                println!("{:4} {most:?} {least:.1}", minute + 1);
                (most, least)
            })
            .unzip();
        is_over.store(true, Relaxed);
        minutes
    });

    let (reloads, rounds) = (agent.status()["reloads"].clone(), scratch.read("rounds").len());
    println!(
        "{answered:?} queries, {traced:?} runs of funclatency, {reloads} reloads, {rounds} rounds of churn"
    );
    let log = agent.stop();
    let count = |key: &str| -> u64 {
        log.rsplit_once(key).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let [taken, reported, lost] = ["taken=", "reported=", "lost="].map(count);
    println!("{taken} taken, {reported} reported, {lost} lost");
    assert_eq!(taken, reported + lost);
    let growth = growth::mib_in_all(&least_mib, start);
    println!(
        "After minute {WARM_UP_MINUTES}, the least RSS in a minute grows by {growth:.1} MiB in all, and the limit is {MAX_MIB}"
    );
    let warm = || least_mib[WARM_UP_MINUTES..].iter().copied();
    let (low, high) = (warm().fold(f64::MAX, f64::min), warm().fold(0.0, f64::max));
    println!("With the history's hourly cycle, it lies between {low:.1} and {high:.1} MiB");
    // The peaks of RSS depend on which queries coincide, so RSS is judged by its growth alone.
    for (index, name) in FIGURES.iter().enumerate().skip(1) {
        let most = Vec::from_iter(
            minutes
                .chunks(MINUTES / 3)
                .map(|third| third.iter().map(|most| most[index]).max().unwrap()),
        );
        println!("{name}, the most in each third: {most:?}");
        assert!(most[2] <= most[1] + most[1] / 10 + 2, "{name}: it has not levelled off");
    }
    assert!(growth < MAX_MIB, "RSS goes on growing");
}
