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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitOptions {
    pub threshold: Duration,
    /// This limit is for busy threads. Idle ones get as much again.
    pub per_second: Option<u32>,
    /// Whether to report the waits that are not over when the run ends.
    pub with_unfinished: bool,
}

impl WaitOptions {
    pub fn settings(&self) -> WaitSettings {
        WaitSettings {
            threshold_ns: nanos(self.threshold).max(1),
            limit: RateLimit::per_second(self.per_second),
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
    let runnable = wait.runnable_ns.min(wait.duration_ns);
    let asleep = wait.duration_ns - runnable;
    let parts = [
        (Stack::ASLEEP, asleep, runnable, asleep >= runnable),
        (Stack::RUNNABLE, runnable, 0, asleep < runnable),
    ];
    for (state, nanos, after, counts) in parts.into_iter().filter(|part| part.1 > 0) {
        let stack = with_leaf(&sample.stack, Some((state, FrameKind::Native)), dictionary);
        let (time, weight) =
            (sample.time.map(|time| time.minus(after)), Weight { count: counts.into(), nanos });
        into.push(Sample { time, stack, weight, ..sample.clone() });
    }
}

/// Whether two samples that follow each other are the parts of one wait.
pub fn are_one_wait(first: &Sample, second: &Sample) -> bool {
    first.kind == Kind::OffCpu
        && first.labels == second.labels
        && first.time == second.time.map(|time| time.minus(second.weight.nanos))
}
