//! What the agent's default recording of waits costs the programs that it watches.
//!
//! A machine's speed drifts by far more than that within seconds. So the workload runs on, and the
//! programs are attached and detached many times a second.

use std::fs::DirEntry;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use profiler_agent::config::Config;
use profiler_agent::ids::Pid;
use profiler_agent::sources::waits::Waits;
use profiler_agent::sys::{Monotonic, Programs, Scope};
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{redis, wait_for};

use crate::series::ratios;

const WINDOW: Duration = Duration::from_millis(30);
/// Attaching and detaching disturb every CPU for a moment.
const SETTLE: Duration = Duration::from_millis(6);
/// For a while after a detachment, two threads that take turns and are free to move run twice as fast as otherwise.
const SETTLE_PLACES: Duration = Duration::from_millis(240);

/// `progress` reads a count of the work that `pids` have done.
fn compare(
    what: &str,
    pairs: usize,
    settle: Duration,
    pids: &[u32],
    mut progress: impl FnMut() -> f64,
) {
    let mut options = Config::default().options();
    options.scope = Scope { pids: pids.to_vec(), ..Scope::default() };
    let programs = Programs::load(&options.for_loading()).unwrap();
    pids.iter().for_each(|pid| programs.targets.insert(&Pid(*pid), &1).unwrap());
    let mut waits = Waits::load(&programs.loader, options.waits.as_ref().unwrap()).unwrap();
    waits.begin(Monotonic::now(), None).unwrap();
    let ratios = ratios(pairs, |contender| {
        if contender == 0 {
            waits.attach().unwrap();
        }
        sleep(settle);
        let (before, start) = (progress(), Instant::now());
        sleep(WINDOW);
        let time_each = start.elapsed().as_secs_f64() / (progress() - before).max(1.0);
        waits.detach();
        time_each
    });
    println!("{what}, time with waits over time without: {}", ratios.estimate());
}

fn field(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

pub fn run() {
    let scratch = Scratch::default();
    // On one CPU a round trip is two switches and little else, which is the worst case. Between two
    // CPUs of a virtual machine it takes several times as long, so a free choice varies widely.
    for (place, cpus) in
        [("any CPU", None), ("one CPU", Some([0, 0])), ("a CPU each", Some([0, 1]))]
    {
        // As threads, so that ending the process ends both sides.
        let line = "perf bench sched pipe --threaded -l 2000000000";
        let perf = scratch.run(line).stdout(Stdio::null()).start();
        let sides = wait_for("its threads", || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", perf.pid())).ok()?;
            Vec::from_iter(threads.skip(1).map(Result::unwrap)).try_into().ok()
        });
        let [side, _]: &[DirEntry; 2] = &sides;
        for (cpu, thread) in cpus.into_iter().flatten().zip(&sides) {
            scratch.run(&format!("taskset -pc {cpu}")).arg(thread.file_name()).text();
        }
        let settle = if cpus.is_some() { SETTLE } else { SETTLE_PLACES };
        compare(&format!("perf bench sched pipe on {place}"), 300, settle, &[perf.0.id()], || {
            field(&std::fs::read_to_string(side.path().join("io")).unwrap(), "syscw:").unwrap()
        });
    }
    let server = redis::server(&scratch);
    let line = "redis-benchmark -s redis.sock -q -n 500000000 -r 100000 -t set";
    let load = scratch.run(line).stdout(Stdio::null()).start();
    let mut client = BufReader::new(UnixStream::connect(scratch.path("redis.sock")).unwrap());
    compare("Redis under redis-benchmark", 1500, SETTLE, &[server.0.id(), load.0.id()], || {
        client.get_mut().write_all(b"INFO stats\r\n").unwrap();
        let mut lines = (&mut client).lines();
        lines.find_map(|line| field(&line.unwrap(), "total_commands_processed:")).unwrap()
    });
}
