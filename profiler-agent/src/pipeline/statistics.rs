//! What the pipeline counts. Once it has stopped, taken = reported + lost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use profiler_model::{ByKind, Kind, Outcome};

use crate::sources::stalls::Tally;
use crate::sys::Monotonic;

/// Samples by [`profiler_model::Kind::loss_key`].
pub type Losses = BTreeMap<String, u64>;

/// BPF found no room for the sample.
pub const RING_FULL: &str = "ring_full";
/// More came than the configured rate allows.
pub const RATE_LIMIT: &str = "rate_limit";
/// It came while another probe on the same CPU was being handled.
pub const NESTED: &str = "nested";
/// A later stage was too far behind.
pub const QUEUE_FULL: &str = "queue_full";

/// The kernel skipped the probe at one end of a wait.
pub const SKIPPED_PROBE: &str = "skipped_probe";
/// The kernel had stopped the sampling clock when it was due.
pub const THROTTLED: &str = "throttled";
/// A block was allocated, and there was no room to watch for its free. Only a recording has this reason.
pub const TABLE_FULL: &str = "table_full";
pub const LOSS_REASONS: [&str; 6] =
    [RING_FULL, RATE_LIMIT, NESTED, QUEUE_FULL, SKIPPED_PROBE, THROTTLED];

pub fn add_loss(losses: &mut Losses, reason: &str, count: u64) {
    if count > 0 {
        *losses.entry(reason.into()).or_default() += count;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Statistics {
    /// When the rings were last read.
    pub drained_at: Monotonic,
    /// The end of the last batch that has come through all stages.
    pub named_until: Monotonic,
    /// It is below the one that was asked for while the kernel allows no more.
    pub frequency_hz: u32,
    pub taken: ByKind<u64>,
    pub reported: ByKind<u64>,
    pub lost: Losses,
    /// How the walks of the reported samples ended.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Samples that the pipeline before this one has reported too. [`SharedStatistics::get`] takes them off.
    pub repeated: Vec<(Kind, Outcome)>,
    pub(super) repeats: ByKind<u64>,
    pub stalls: Tally,
    pub walks_in_kernel: u64,
    pub walks_in_agent: u64,
    pub kernel_table_bytes: u64,
    /// In a recording, each program that was started, by pid and working directory.
    pub started: BTreeSet<(u32, PathBuf)>,
}

impl Statistics {
    /// Adds the counts of a pipeline that ran before.
    pub fn after(mut self, earlier: &Self) -> Self {
        for kind in 0..Kind::ALL.len() {
            self.taken[kind] += earlier.taken[kind];
            self.reported[kind] += earlier.reported[kind];
        }
        self.stalls.add(&earlier.stalls);
        self.walks_in_kernel += earlier.walks_in_kernel;
        self.walks_in_agent += earlier.walks_in_agent;
        earlier.lost.iter().for_each(|(reason, count)| add_loss(&mut self.lost, reason, *count));
        earlier
            .outcomes
            .iter()
            .for_each(|(outcome, count)| *self.outcomes.entry(*outcome).or_default() += count);
        self
    }

    pub fn lost_of(&self, kind: Kind) -> u64 {
        self.lost.iter().filter(|(key, _)| kind.owns_loss(key)).map(|(_, count)| count).sum()
    }

    /// A sample may be found to be a repeat a moment before it is counted.
    fn take_off_repeated(&mut self) {
        self.repeated.retain(|&(kind, outcome)| {
            let counted = self
                .outcomes
                .get_mut(&outcome)
                .filter(|count| **count > 0 && self.reported[kind as usize] > 0);
            let Some(counted) = counted else { return true };
            *counted -= 1;
            self.reported[kind as usize] -= 1;
            self.repeats[kind as usize] += 1;
            false
        });
    }
}

#[derive(Clone, Default)]
pub struct SharedStatistics(Arc<Mutex<Statistics>>);

impl SharedStatistics {
    pub fn update<T>(&self, change: impl FnOnce(&mut Statistics) -> T) -> T {
        change(&mut crate::lock(&self.0))
    }

    pub fn get(&self) -> Statistics {
        self.update(|statistics| {
            statistics.take_off_repeated();
            let mut taken = std::array::from_fn(|kind| {
                statistics.taken[kind].saturating_sub(statistics.repeats[kind])
            });
            // The kernel takes evidence and no stalls. Each piece that was lost may have been one.
            taken[Kind::Stall as usize] =
                statistics.reported[Kind::Stall as usize] + statistics.lost_of(Kind::Stall);
            Statistics { taken, ..statistics.clone() }
        })
    }
}
