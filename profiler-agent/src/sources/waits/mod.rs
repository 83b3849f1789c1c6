//! Long waits: the time from a thread's leaving a CPU to its regaining one.

mod programs;

use std::time::Duration;

use profiler_common::record::{RateLimit, Wait};
use profiler_common::settings::WaitSettings;
use profiler_model::time::nanos;
use profiler_model::{Dictionary, FrameKind, Kind, Sample, Stack, Weight};
pub use programs::{
    CANNOT_RECORD, KERNEL_FOR_WAITS, OpenWaits, SwitchLinks, Switches, Waits, can_record,
};

use super::probe_frames::with_leaf;
use crate::sys::clock;

/// A lower threshold does not make shorter waits count as stalls.
const SHORTEST_STALL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitOptions {
    pub threshold: Duration,
    /// The allowance of each process. `None` sends every wait.
    pub per_second: Option<u32>,
    /// Whether to report the waits that are not over when the run ends.
    pub with_unfinished: bool,
    pub finds_stalls: bool,
}

impl WaitOptions {
    pub fn shortest_stall(&self) -> Option<Duration> {
        self.finds_stalls.then(|| self.threshold.saturating_mul(2).max(SHORTEST_STALL))
    }

    pub fn settings(&self) -> WaitSettings {
        let ticks = nanos(self.threshold) / nanos(clock::tick()).max(1);
        WaitSettings {
            threshold_ns: nanos(self.threshold).max(1),
            stall_ns: self.shortest_stall().map_or(0, nanos),
            limit: RateLimit::per_second(self.per_second),
            per_second: self.per_second.map_or(0, |rate| rate.max(1)),
            // The counter may step just after the wait begins, and may be one step late.
            watch_after_ticks: ticks.saturating_sub(2).min(i32::MAX as u64) as u32,
        }
    }
}

/// A wait is one value up to here. The history and the released formats hold it as its part asleep
/// and its part runnable, each under a leaf of that name. The wait counts once, in its larger part.
pub(super) fn split(
    wait: Wait,
    sample: &Sample,
    dictionary: &mut Dictionary,
    into: &mut Vec<Sample>,
) {
    let mut runnable = wait.runnable_ns.min(wait.duration_ns);
    // A part with no count could not tell for how many waits it stands, so it joins the other.
    if wait.count > 1 {
        runnable = if runnable > wait.duration_ns / 2 { wait.duration_ns } else { 0 };
    }
    let count = u64::from(wait.count);
    let asleep = wait.duration_ns - runnable;
    let parts = [
        (Stack::ASLEEP, asleep, runnable, asleep >= runnable),
        (Stack::RUNNABLE, runnable, 0, asleep < runnable),
    ];
    for (state, nanos, after, counts) in parts.into_iter().filter(|part| part.1 > 0) {
        let stack = with_leaf(&sample.stack, Some((state, FrameKind::Native)), dictionary);
        let (time, weight) = (
            sample.time.map(|time| time.minus(after)),
            Weight { count: if counts { count } else { 0 }, nanos: nanos.saturating_mul(count) },
        );
        into.push(Sample { time, stack, weight, ..sample.clone() });
    }
}

/// Whether two samples that follow each other are the parts of one wait.
pub fn are_one_wait(first: &Sample, second: &Sample) -> bool {
    first.kind == Kind::OffCpu
        && first.labels == second.labels
        && first.time == second.time.map(|time| time.minus(second.weight.length()))
}
