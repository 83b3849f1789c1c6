//! What it costs to leave a profiler on. Ours and its peers sample one workload at the same time,
//! so a change in the machine's speed hits all of them alike.

mod profilers;
pub mod quiet;
pub mod runtimes;
mod workloads;

use std::thread::sleep;
use std::time::{Duration, Instant};

use profiler_agent::sys::usage::Usage;
use profilers::Profiler;
use system_tests::folded::Folded;
pub use workloads::Workload;

use crate::series::Series;

const HZ: f64 = 99.0;
const ROUNDS: usize = 3;
/// The workload is frozen while a profiler starts and stops, so each has the same chance of every sample.
const FROZEN: Duration = Duration::from_millis(1500);
const WARM_UP: Duration = Duration::from_secs(6);

const FIGURES: [&str; 5] = [
    "us in BPF per sample",
    "CPU, % of the workload's",
    "CPU seconds, start to output",
    "Peak MiB",
    "Reported and whole, %",
];

/// How long each measurement lasts, or `WINDOW` seconds. Five minutes take in the agent's flushes and
/// the ageing of its caches.
fn window() -> Duration {
    let seconds = std::env::var("WINDOW").map_or(Ok(300), |seconds| seconds.parse());
    Duration::from_secs(seconds.expect("WINDOW is a number of seconds"))
}

/// The kernel times BPF programs for as long as the result lives.
fn time_bpf() -> std::os::fd::OwnedFd {
    aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap()
}

/// `/proc/PID/stat` counts in hundredths, which is too coarse for a profiler at rest. So that is
/// used only for the children that have ended.
fn own_seconds(pid: &str) -> f64 {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let number = |text: &str| text.parse::<f64>().unwrap_or(0.0);
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.parse().unwrap()));
    let own =
        clock.and_then(|clock| clock.now()).map_or(0.0, |time| Duration::from(time).as_secs_f64());
    let stat = read(format!("/proc/{pid}/stat"));
    let ended: f64 =
        stat.rsplit(')').next().unwrap().split_whitespace().skip(13).take(2).map(number).sum();
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children = threads.map(|thread| read(format!("{}/children", thread.path().display())));
    let alive: f64 =
        children.map(|children| children.split_whitespace().map(own_seconds).sum::<f64>()).sum();
    own + ended / 100.0 + alive
}

/// The same test for every profiler: the stack reaches the code that starts a program or a thread.
fn whole_samples(profile: &Folded) -> f64 {
    const ROOTS: [&str; 5] = ["__libc_start", "_dl_start", "_dl_init", "start_thread", "clone"];
    let is_root = |name: &String| ROOTS.iter().any(|root| name.starts_with(root));
    profile.filter(|stack| stack[1..].iter().any(is_root)).total() as f64
}

struct Reading {
    workload_cpu: f64,
    /// Seconds, for each profiler.
    in_bpf: Vec<f64>,
    outside_bpf: Vec<f64>,
}

/// Runs the profilers at the same time, and returns the [`FIGURES`] of each.
fn measure(workload: &mut Workload, profilers: &[Profiler]) -> Vec<[f64; FIGURES.len()]> {
    let _timing = time_bpf();
    workload.cgroup.freeze(true);
    let running = Vec::from_iter(profilers.iter().map(|profiler| profiler.start(workload)));
    let pids = Vec::from_iter(running.iter().map(|running| running.pid()));
    let (started, mut peaks) = (Instant::now(), vec![0; pids.len()]);
    let mut watch_until = |is_over: &dyn Fn() -> bool| {
        for round in (0..).take_while(|_| !is_over()) {
            for (pid, peak) in pids.iter().zip(&mut peaks).filter(|_| round % 10 == 0) {
                let usage = Usage::of(pid);
                *peak =
                    (usage.resident_bytes.max(usage.own_peak_bytes) + usage.map_bytes).max(*peak);
            }
            sleep(Duration::from_millis(20));
        }
    };
    let read = |workload: &Workload| Reading {
        workload_cpu: workload.cgroup.cpu_seconds(),
        in_bpf: pids.iter().map(|pid| Usage::of(pid).bpf_time.as_secs_f64()).collect(),
        outside_bpf: pids.iter().map(|pid| own_seconds(pid)).collect(),
    };
    watch_until(&|| started.elapsed() >= FROZEN);
    let cold = read(workload);
    workload.cgroup.freeze(false);
    let mut work = |workload: &mut Workload, jobs: Option<usize>, until: Duration| {
        let Some(jobs) = jobs else { return watch_until(&|| started.elapsed() >= until) };
        let done = workload.jobs_done() + jobs;
        (0..jobs).for_each(|_| workload.start_job());
        watch_until(&|| workload.jobs_done() >= done);
    };
    work(workload, workload.rehearsals, FROZEN + WARM_UP);
    let first = read(workload);
    work(workload, workload.rehearsals.and(Some(1)), FROZEN + WARM_UP + window());
    let last = read(workload);
    workload.cgroup.freeze(true);
    let frozen = Instant::now();
    watch_until(&|| frozen.elapsed() >= FROZEN);

    let all = read(workload);
    let (all_cpu, measured_cpu) =
        (all.workload_cpu - cold.workload_cpu, last.workload_cpu - first.workload_cpu);
    // A job ends with the profiler still at work on its last samples.
    let end = if workload.rehearsals.is_some() { &all } else { &last };
    let figures = running.into_iter().enumerate().map(|(index, running)| {
        let ended = profilers[index].stop(running, workload);
        let in_bpf = last.in_bpf[index] - first.in_bpf[index];
        let outside_bpf = end.outside_bpf[index] - first.outside_bpf[index];
        [
            1e6 * in_bpf / (measured_cpu * HZ),
            100.0 * ((in_bpf + outside_bpf) / measured_cpu + ended.later_cpu_seconds / all_cpu),
            all.in_bpf[index] + ended.cpu_seconds,
            peaks[index].max(ended.later_peak_bytes) as f64 / f64::from(1 << 20),
            100.0 * whole_samples(&ended.profile) / (all_cpu * HZ),
        ]
    });
    figures.collect()
}

/// The agent that has started first meets colder caches at a tracepoint, so each pair of rounds has both orders.
fn beside_baseline(mut workload: Workload) {
    use Profiler::{Baseline, Ours};
    let mut series: [[Series; 3]; 4] = Default::default();
    for _ in 0..ROUNDS {
        let first = measure(&mut workload, &[Ours, Baseline]);
        let second = measure(&mut workload, &[Baseline, Ours]);
        for (index, [ours, baseline, ratios]) in series.iter_mut().enumerate() {
            let mean = |place: usize| (first[place][index] + second[1 - place][index]) / 2.0;
            ours.push(mean(0));
            baseline.push(mean(1));
            ratios.push(mean(0) / mean(1));
        }
    }
    for (name, [ours, baseline, ratios]) in FIGURES.iter().zip(series) {
        println!(
            "{name:30}{:.2} over the baseline's {:.2}: {ratios}",
            ours.median(),
            baseline.median()
        );
    }
}

/// Prints each figure for each contender, and returns the medians. A job is short, and so is run several times.
fn side_by_side<const N: usize>(
    mut workload: Workload,
    contenders: [Profiler; N],
) -> [[f64; FIGURES.len()]; N] {
    let mut series: [[Series; FIGURES.len()]; N] = contenders.map(|_| Default::default());
    for _ in 0..workload.rehearsals.map_or(1, |_| ROUNDS) {
        for (series, figures) in series.iter_mut().zip(measure(&mut workload, &contenders)) {
            series.iter_mut().zip(figures).for_each(|(series, figure)| series.push(figure));
        }
    }
    let row = |name: &str, cells: [String; N]| {
        println!("{name:30}{}", String::from_iter(cells.map(|cell| format!("{cell:28}"))));
    };
    row("", contenders.map(|profiler| profiler.name().into()));
    for (index, name) in FIGURES.iter().enumerate() {
        row(name, series.each_ref().map(|series| series[index].to_string()));
    }
    series.map(|figures| figures.map(|series| series.median()))
}

/// With `BASELINE` set, the other contender is that build of the agent, and not the peers.
pub fn compare(workload: Workload) {
    use Profiler::{Ours, OursWithoutWaits, Perf, ProfileBee};
    if std::env::var_os("BASELINE").is_some() {
        return beside_baseline(workload);
    }
    let medians = side_by_side(workload, [Ours, OursWithoutWaits, ProfileBee, Perf]);
    for (index, name) in FIGURES.iter().enumerate().take(4) {
        let [ours, without_waits, bee, perf] = medians.map(|figures| figures[index]);
        // perf runs no BPF.
        let best = if index == 0 { bee } else { bee.min(perf) };
        println!(
            "{name}, over the best peer's: {:.2}, and {:.2} with no waits",
            ours / best,
            without_waits / best
        );
    }
}

/// This is for the largest programs, whose target is one of memory and has no peer.
pub fn alone(workload: Workload) {
    side_by_side(workload, [Profiler::Ours]);
}
