//! What the kernel has taken, and what it has lost before the agent could read it.

use anyhow::Result;
use profiler_common::record::{Counters, CountersByTag};
use profiler_model::{ByKind, Kind};

use super::statistics::{
    Losses, NESTED, RATE_LIMIT, RING_FULL, SKIPPED_PROBE, TABLE_FULL, add_loss,
};
use crate::events::Payload;
use crate::sys::Sums;

#[derive(Default)]
pub struct KernelCounts {
    /// The counters as last read, in the order of `Payload::TAGS`.
    in_bpf: [Counters; Payload::TAGS.len()],
    /// Since the start.
    pub taken: ByKind<u64>,
    /// The losses that have not been passed on yet.
    lost: Losses,
}

impl KernelCounts {
    /// For CPU samples that were due and that BPF never saw.
    pub fn lose(&mut self, reason: &str, count: u64) {
        self.taken[Kind::Cpu as usize] += count;
        add_loss(&mut self.lost, reason, count);
    }

    /// Returns the losses since the last call.
    pub fn update(&mut self, counters: &Sums<CountersByTag>) -> Result<Losses> {
        let counters = counters.get(0)?;
        for ((tag, kind), before) in Payload::TAGS.into_iter().zip(&mut self.in_bpf) {
            let now = counters[usize::from(tag)];
            self.taken[kind as usize] += now.taken - before.taken;
            for (reason, count) in [
                (RING_FULL, now.ring_full - before.ring_full),
                (RATE_LIMIT, now.rate_limit - before.rate_limit),
                (NESTED, now.nested - before.nested),
                (SKIPPED_PROBE, now.skipped_probe - before.skipped_probe),
                (TABLE_FULL, now.table_full - before.table_full),
            ] {
                if count > 0 {
                    add_loss(&mut self.lost, &kind.loss_key(reason), count);
                }
            }
            *before = now;
        }
        Ok(std::mem::take(&mut self.lost))
    }
}
