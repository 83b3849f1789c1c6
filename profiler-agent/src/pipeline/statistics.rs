//! What the pipeline counts. Once it has stopped, taken = reported + lost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use profiler_model::Outcome;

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

pub fn add_loss(losses: &mut Losses, reason: &str, count: u64) {
    if count > 0 {
        *losses.entry(reason.into()).or_default() += count;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Statistics {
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
    pub fn reported(&self) -> u64 {
        self.outcomes.values().sum()
    }
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Statistics>>);

impl Shared {
    pub fn update<T>(&self, change: impl FnOnce(&mut Statistics) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn get(&self) -> Statistics {
        self.update(|statistics| statistics.clone())
    }
}
