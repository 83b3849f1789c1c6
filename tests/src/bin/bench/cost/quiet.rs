//! What the agent costs where there is next to nothing to sample.

use std::thread::sleep;

use profiler_agent::sys::usage::Usage;
use system_tests::agent::Agent;
use system_tests::incidents;
use system_tests::scratch::Scratch;

use super::{WARM_UP, own_seconds, time_bpf, window};

/// Prints the cost beside so many threads that only wake on a timer.
fn beside(threads: u32, period_ms: u32) {
    let _timing = time_bpf();
    let scratch = Scratch::with("service");
    let program = incidents::ready(&scratch, &format!("./service pollers {threads} {period_ms}"));
    let agent = Agent::start(&scratch, "", &format!("--pid {}", program.pid()));
    let pid = agent.process.pid();
    let read =
        || [Usage::of(&pid).bpf_time.as_secs_f64(), own_seconds(&pid), own_seconds(&program.pid())];
    sleep(WARM_UP);
    let first = read();
    sleep(window());
    let last = read();
    let [in_bpf, outside, workload] =
        [0, 1, 2].map(|index| 100.0 * (last[index] - first[index]) / window().as_secs_f64());
    println!(
        "{threads} threads, each every {period_ms} ms, in percent of a core: {in_bpf:.3} in BPF and {outside:.3} outside, beside the threads' {workload:.3}"
    );
}

pub fn pollers() {
    beside(5000, 1000);
    beside(5000, 100);
}

/// An idle host still has some daemons that wake now and then.
pub fn idle() {
    beside(20, 1000);
}
