//! What it costs to leave a profiler on: CPU time in and outside BPF, and memory.

use std::io::Write;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use profiler_agent::kernel::usage::Usage;
use system_tests::agent::Agent;
use system_tests::process::{Run, Running};
use system_tests::scratch::{Scratch, workload};
use system_tests::{redis, servers};

use crate::bpf_time::Accounting;
use crate::walk::profile_bee;

const WARM_UP: Duration = Duration::from_secs(5);
const MEASURED: Duration = Duration::from_secs(15);
const MIB: f64 = (1 << 20) as f64;

/// `/proc/PID/stat` counts in hundredths, which is too coarse for a profiler at rest.
fn own_seconds(pid: &str) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let files = threads.filter_map(|thread| {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).ok();
        Some((read("schedstat")?, read("children")?))
    });
    let seconds = |(stat, children): (String, String)| {
        stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
            + children.split_whitespace().map(own_seconds).sum::<f64>()
    };
    files.map(seconds).sum()
}

/// Percent of the target's CPU time in BPF and outside it, and the most MiB that were seen.
fn watch(profiler: &str, target: &str) -> [f64; 3] {
    let (started, mut most) = (Instant::now(), 0);
    let mut read_after = |time: Duration| {
        while started.elapsed() < time {
            let usage = Usage::of(profiler);
            most = most.max(usage.resident_bytes + usage.map_bytes);
            sleep(Duration::from_millis(100));
        }
        [Usage::of(profiler).bpf_time.as_secs_f64(), own_seconds(profiler), own_seconds(target)]
    };
    let (before, after) = (read_after(WARM_UP), read_after(WARM_UP + MEASURED));
    let share = |index: usize| 100.0 * (after[index] - before[index]) / (after[2] - before[2]);
    [share(0), share(1), most as f64 / MIB]
}

fn compare(name: &str, scratch: &Scratch, target: &Running, has_children: bool) {
    let pid = target.pid();
    let print = |who: &str, [in_bpf, outside, mib]: [f64; 3]| {
        println!(
            "{name:11} {who:12} {in_bpf:.3}% in BPF + {outside:.3}% outside = {:.3}% of its CPU time, {mib:.0} MiB",
            in_bpf + outside
        );
    };
    let agent = Agent::start(scratch, "data_dir: history", &format!("--pid {pid} --children"));
    print("ours", watch(&agent.process.pid(), &pid));
    agent.stop();
    // It can be held to one process, and no more.
    if !has_children {
        let mut bee =
            profile_bee(scratch, &pid, WARM_UP + MEASURED + Duration::from_secs(1)).start();
        print("profile-bee", watch(&bee.pid(), &pid));
        bee.wait().ok();
    }
}

fn during_a_build() {
    let scratch = Scratch::with("timed");
    let rule = format!("%: {}%.c\n\tgcc -O2 -g -o $@ $< -lm\n", workload("").display());
    scratch.write(
        "Makefile",
        format!("all: stacks calls paths split jit crowded life loader threads chain\n{rule}"),
    );
    let script = "read line; unset MAKEFLAGS; ./timed sh -c 'for round in $(seq 20); do make -s -B -j 4; done'";
    let mut shell = scratch.run("sh -c").arg(script).stdout(Stdio::piped()).start();
    let agent = Agent::start(&scratch, "", &format!("--pid {} --children", shell.pid()));
    let before = Usage::of(&agent.process.pid());
    writeln!(shell.0.stdin.as_mut().unwrap()).unwrap();
    let build: f64 = shell.wait().ok().stdout.trim().parse().unwrap();
    let after = Usage::of(&agent.process.pid());
    let [in_bpf, outside] = [after.bpf_time - before.bpf_time, after.cpu - before.cpu]
        .map(|time| 100.0 * time.as_secs_f64() / build);
    println!(
        "A C build of {build:.0} s, from a cold start: {in_bpf:.2}% in BPF + {outside:.2}% outside"
    );
}

pub fn run() {
    let _accounting = Accounting::start();
    let scratch = Scratch::with("chain");
    compare("40 frames", &scratch, &scratch.run("./chain").start(), false);
    let (server, load) = (redis::server(&scratch), redis::load(&scratch));
    compare("Redis", &scratch, &server, false);
    drop((load, server));
    compare("PostgreSQL", &scratch, &servers::postgresql(&scratch).server, true);
    during_a_build();
}
