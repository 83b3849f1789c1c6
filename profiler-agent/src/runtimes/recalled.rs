//! Confirms the frames that BPF has recalled from an earlier sample, and not read.
//!
//! Such a frame's code was there before the sample. If it is still there at any time after the sample,
//! it was there in between, because no other code gets its check value.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::interface::{SampledFrame, SampledStack};
use super::memory::{self, ALLOWANCE, TargetMemory};
use super::readers::AttachedProcess;
use crate::sys::Monotonic;

/// For each frame of the batch in hand: when its code was last looked for, and whether it was there.
#[derive(Default)]
pub struct Confirmations(FxHashMap<(u64, [u64; 2]), (Monotonic, bool)>);

impl Confirmations {
    /// Returns the frames whose code may have been replaced, each with its depth.
    pub fn in_doubt(
        &mut self,
        stack: &SampledStack,
        process: &AttachedProcess,
    ) -> Vec<(usize, SampledFrame)> {
        let key = |sampled: &SampledFrame| (process.id, bytemuck::cast(sampled.frame));
        let recalled = stack.described_frames.iter().filter(|(_, it)| it.frame.is_recalled());
        let is_due = |sampled: &SampledFrame| {
            self.0.get(&key(sampled)).is_none_or(|(looked, _)| *looked < stack.time)
        };
        let mut due = Vec::from_iter(recalled.clone().map(|(_, sampled)| *sampled).filter(is_due));
        due.dedup_by_key(|sampled| sampled.frame);
        if !due.is_empty() {
            let now = Monotonic::now();
            self.0.extend(due.iter().map(|sampled| (key(sampled), (now, true))));
            let (reader, first_stack) = (Arc::clone(&process.reader), stack.image.start_stack);
            // A process that has ended or hangs cannot be checked. It keeps its names, since they matter most then.
            let find_gone = move |memory: &TargetMemory| {
                memory.by_blocks(|blocks| {
                    due.retain(|sampled| !reader.is_still_there(sampled, blocks))
                });
                (!due.is_empty() && memory.word(first_stack, 0u64).is_some()).then_some(due)
            };
            let gone =
                memory::inspect((stack.pid, stack.tid), &mut { ALLOWANCE }, find_gone).flatten();
            self.0.extend(gone.iter().flatten().map(|sampled| (key(sampled), (now, false))));
        }
        recalled.filter(|(_, sampled)| !self.0[&key(sampled)].1).copied().collect()
    }

    pub fn end_batch(&mut self) {
        self.0.clear();
    }
}
