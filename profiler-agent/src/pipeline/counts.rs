//! What the kernel has taken, and what it has lost before the agent could read it.

use anyhow::Result;
use profiler_common::record::{Counters, tag};
use profiler_model::Kind;

use super::statistics::{ByKind, Losses, NESTED, RATE_LIMIT, RING_FULL, SKIPPED_PROBE, add_loss};
use crate::kernel::Sums;

const KINDS: [(u8, Kind); 4] = [
    (tag::CPU_SAMPLE, Kind::Cpu),
    (tag::WAIT, Kind::OffCpu),
    (tag::CALL, Kind::Call),
    (tag::UNFINISHED_WAIT, Kind::OffCpu),
];

#[derive(Default)]
pub struct KernelCounts {
    /// As last read, in the order of `KINDS`.
    in_bpf: [Counters; KINDS.len()],
    /// Since the start.
    pub taken: ByKind,
    /// Since they were last taken.
    lost: Losses,
}

impl KernelCounts {
    /// For CPU samples that were due and that BPF never saw.
    pub fn lose(&mut self, reason: &str, count: u64) {
        self.taken[Kind::Cpu as usize] += count;
        add_loss(&mut self.lost, reason, count);
    }

    /// Returns the losses since the last call.
    pub fn update(&mut self, counters: &Sums<Counters>) -> Result<Losses> {
        for ((tag, kind), before) in KINDS.into_iter().zip(&mut self.in_bpf) {
            let now = counters.get(tag.into())?;
            self.taken[kind as usize] += now.taken - before.taken;
            for (reason, count) in [
                (RING_FULL, now.ring_full - before.ring_full),
                (RATE_LIMIT, now.rate_limit - before.rate_limit),
                (NESTED, now.nested - before.nested),
                (SKIPPED_PROBE, now.skipped_probe - before.skipped_probe),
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
