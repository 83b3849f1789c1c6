//! What the pipeline counts. Once it has stopped, taken = reported + lost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use profiler_model::Outcome;

use crate::kernel::Monotonic;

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

pub const LOSS_REASONS: [&str; 4] = [RING_FULL, RATE_LIMIT, NESTED, QUEUE_FULL];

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
    pub taken: u64,
    pub lost: Losses,
    /// Of the reported samples.
    pub outcomes: BTreeMap<Outcome, u64>,
    pub walks_in_kernel: u64,
    pub walks_in_agent: u64,
    pub kernel_table_bytes: u64,
    /// In a recording, each program that was started, by pid and working directory.
    pub started: BTreeSet<(u32, PathBuf)>,
}

impl Statistics {
    /// With the counts of a pipeline that ran before.
    pub fn after(mut self, earlier: &Self) -> Self {
        self.taken += earlier.taken;
        self.walks_in_kernel += earlier.walks_in_kernel;
        self.walks_in_agent += earlier.walks_in_agent;
        earlier.lost.iter().for_each(|(reason, count)| add_loss(&mut self.lost, reason, *count));
        earlier
            .outcomes
            .iter()
            .for_each(|(outcome, count)| *self.outcomes.entry(*outcome).or_default() += count);
        self
    }

    pub fn reported(&self) -> u64 {
        self.outcomes.values().sum()
    }
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Statistics>>);

impl Shared {
    pub fn update<T>(&self, change: impl FnOnce(&mut Statistics) -> T) -> T {
        change(&mut crate::lock(&self.0))
    }

    pub fn get(&self) -> Statistics {
        self.update(|statistics| statistics.clone())
    }
}
