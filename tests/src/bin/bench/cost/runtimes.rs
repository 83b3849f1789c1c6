//! What a sample of Java or JavaScript costs, beside what one of Python costs the baseline.
//!
//! The machine's speed drifts within seconds, so both agents run throughout, and their workloads take short turns.

use std::thread::sleep;
use std::time::Duration;

use profiler_agent::sys::usage::Usage;
use system_tests::languages::Language;

use super::profilers::Profiler;
use super::{HZ, WARM_UP, Workload, own_seconds, time_bpf};
use crate::series::{Series, ratios};

const PAIRS: usize = 13;
const TURN: Duration = Duration::from_secs(3);
/// A thaw wakes all of a workload's threads, and it takes this long until its idle ones count as such again.
const SETTLE: [Duration; 2] = [Duration::from_millis(3500), Duration::from_millis(300)];

fn beside_python(name: &str, workload: Workload) {
    workload.cgroup.freeze(true);
    let contenders = [(workload, Profiler::Ours), (Workload::python(), Profiler::Baseline)];
    let agents = contenders.each_ref().map(|(workload, profiler)| {
        let agent = profiler.start(workload);
        workload.cgroup.freeze(false);
        sleep(WARM_UP);
        workload.cgroup.freeze(true);
        agent
    });
    let (mut micros, mut percent): ([Series; 2], [Series; 2]) = Default::default();
    let ratios = ratios(PAIRS, |side| {
        let (cgroup, pid) = (&contenders[side].0.cgroup, agents[side].pid());
        let read =
            || [cgroup.cpu_seconds(), Usage::of(&pid).bpf_time.as_secs_f64(), own_seconds(&pid)];
        cgroup.freeze(false);
        sleep(SETTLE[side]);
        let first = read();
        sleep(TURN);
        let last = read();
        cgroup.freeze(true);
        let [cpu, in_bpf, outside] = [0, 1, 2].map(|index| last[index] - first[index]);
        micros[side].push(1e6 * in_bpf / (cpu * HZ));
        percent[side].push(100.0 * (in_bpf + outside) / cpu);
        in_bpf / cpu
    });
    println!(
        "{name}: {}% of the workload's CPU time, and {:.1} us in BPF over the baseline's {:.1} on Python: {}",
        percent[0],
        micros[0].median(),
        micros[1].median(),
        ratios.estimate()
    );
}

pub fn run() {
    if std::env::var_os("BASELINE").is_none() {
        return println!("This is skipped, because BASELINE is not set.");
    }
    let _timing = time_bpf();
    for language in [Language::Java, Language::Node] {
        beside_python(&format!("{language:?}, a recursion"), Workload::forty_frames_of(language));
        for (may_inline, note) in [(true, ""), (false, " with no inlining")] {
            beside_python(
                &format!("{language:?}, 40 functions{note}"),
                Workload::forty_functions_of(language, may_inline),
            );
        }
    }
}
