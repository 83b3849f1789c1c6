//! What the agent's default recording of waits costs the programs that it watches.

use std::io::Write;
use std::process::Stdio;

use system_tests::agent::Agent;
use system_tests::process::Run;
use system_tests::redis;
use system_tests::scratch::Scratch;

use crate::bpf_time::Accounting;
use crate::series::{Series, alternate};

/// The agent samples CPU time either way, so the difference is the waits alone.
const CONFIGS: [&str; 2] = ["off_cpu: {enabled: true}", "off_cpu: {enabled: false}"];

fn print(what: &str, [with, without]: [Series; 2]) {
    println!(
        "{what}: with waits {with}, without {without}. Slower by {:.1}%",
        100.0 * (with.median() / without.median() - 1.0)
    );
}

/// The first number that comes before `unit` in the text.
fn before(unit: &str, text: &str) -> f64 {
    text.split(unit).next().unwrap().split_whitespace().last().unwrap().parse().unwrap()
}

pub fn run() {
    let scratch = Scratch::default();
    // On one CPU a round trip is two switches and little else, which is the worst case.
    for (place, pinned, rounds) in [("any CPU", "", 30_000), ("one CPU", "taskset -c 0", 40_000)] {
        let times = alternate(25, |contender| {
            let script = format!("read line; exec {pinned} perf bench sched pipe -l {rounds}");
            let mut shell = scratch.run("sh -c").arg(script).stdout(Stdio::piped()).start();
            let _agent = Agent::start(
                &scratch,
                CONFIGS[contender],
                &format!("--pid {} --children", shell.pid()),
            );
            writeln!(shell.0.stdin.as_mut().unwrap()).unwrap();
            before("usecs/op", &shell.wait().ok().stdout)
        });
        print(&format!("perf bench sched pipe on {place}, microseconds a round trip"), times);
    }
    let server = redis::server(&scratch);
    let benchmark = || {
        before(
            "requests per second",
            &scratch.run("redis-benchmark -s redis.sock -q -n 150000 -r 100000 -t set").text(),
        )
    };
    let times = alternate(15, |contender| {
        let _agent = Agent::start(&scratch, CONFIGS[contender], &format!("--pid {}", server.pid()));
        1e6 / benchmark()
    });
    print("Redis, microseconds a request", times);

    // That difference is within the noise of most machines. This bounds it from the other side.
    let accounting = Accounting::start();
    let agent = Agent::start(&scratch, CONFIGS[0], &format!("--pid {}", server.pid()));
    let seconds = 150_000.0 / benchmark();
    println!(
        "Redis, time in all of the agent's BPF programs: {:.2}% of the run",
        accounting.nanoseconds(&agent.process.pid()) / 1e7 / seconds
    );
}
