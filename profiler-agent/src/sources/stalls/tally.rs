//! Counts stalls for the metrics.

use profiler_model::time::UnixNanos;
use profiler_model::views::stalls::max_gap_ns;
use profiler_model::{Cause, Sample};
use rustc_hash::FxHashMap;

use super::recent::KEPT_NS;

/// Each is in the order of [`Cause::ALL`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub counts: [u64; Cause::ALL.len()],
    pub nanos: [u64; Cause::ALL.len()],
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        for cause in 0..Cause::ALL.len() {
            self.counts[cause] += other.counts[cause];
            self.nanos[cause] += other.nanos[cause];
        }
    }
}

/// The threads of a process that are held up together count once.
#[derive(Default)]
pub struct Episodes {
    pub tally: Tally,
    /// The end of the latest, by pid and cause.
    ends: FxHashMap<(u32, Cause), UnixNanos>,
}

impl Episodes {
    pub fn count(&mut self, found: &[Sample], now: UnixNanos) {
        for sample in found {
            let Some((range, stall)) = sample.interval().zip(sample.stall.as_ref()) else {
                continue;
            };
            let end = self.ends.entry((sample.labels.pid, stall.cause)).or_insert(UnixNanos(0));
            let cause = stall.cause as usize;
            self.tally.counts[cause] +=
                u64::from(range.start.since(*end) > max_gap_ns(stall.cause));
            self.tally.nanos[cause] += range.end.since(range.start.max(*end));
            *end = range.end.max(*end);
        }
        self.ends.retain(|_, end| now.since(*end) < KEPT_NS);
    }
}
