//! Confirms the frames that BPF has recalled from an earlier sample, and not read.
//!
//! Such a frame names a witness: the object that its stack pointed to. That led to the frame's code before
//! the sample. If it still does at any time after the sample, nothing else has had its place in between.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::runtimes::RuntimeFrame;
use rustc_hash::FxHashMap;

use super::interface::{SampledFrame, SampledStack};
use super::memory::{self, ALLOWANCE, TargetMemory};
use super::readers::AttachedProcess;
use crate::sys::Monotonic;

/// A process that has ended or hangs cannot be checked. Its names matter most then, so its last verdicts stand.
pub const KEEP_VERDICTS: Duration = Duration::from_secs(5);

struct Verdict {
    /// It holds for the samples up to this time.
    until: Monotonic,
    /// `None` if the code has gone.
    frame: Option<RuntimeFrame>,
}

#[derive(Default)]
pub struct Confirmations(FxHashMap<(u64, [u64; 2]), Verdict>);

fn key(process: &AttachedProcess, sampled: &SampledFrame) -> (u64, [u64; 2]) {
    (process.id, bytemuck::cast(sampled.frame))
}

impl Confirmations {
    /// Looks at those of the stack's recalled frames that have not been looked at since its sample.
    pub fn update(&mut self, stack: &SampledStack, process: &AttachedProcess) {
        let is_due = |sampled: &SampledFrame| {
            sampled.frame.is_recalled()
                && self.0.get(&key(process, sampled)).is_none_or(|last| last.until < stack.time)
        };
        let mut due =
            Vec::from_iter(stack.described_frames.iter().map(|(_, it)| *it).filter(is_due));
        due.dedup_by_key(|sampled| sampled.frame);
        if due.is_empty() {
            return;
        }
        let until = Monotonic::now();
        for sampled in &due {
            let unchecked = Verdict { until, frame: Some(sampled.frame) };
            self.0.entry(key(process, sampled)).or_insert(unchecked).until = until;
        }
        let (reader, first_stack) = (Arc::clone(&process.reader), stack.image.start_stack);
        let confirm = move |memory: &TargetMemory| {
            let found = memory.by_blocks(|blocks| {
                Vec::from_iter(
                    due.iter().map(|sampled| (*sampled, reader.confirm(sampled, blocks))),
                )
            });
            // A failure means nothing if the process has ended.
            let has_failures = found.iter().any(|(_, frame)| frame.is_none());
            (!has_failures || memory.word(first_stack, 0u64).is_some()).then_some(found)
        };
        let found = memory::inspect((stack.pid, stack.tid), &mut { ALLOWANCE }, confirm).flatten();
        for (sampled, frame) in found.into_iter().flatten() {
            self.0.insert(key(process, &sampled), Verdict { until, frame });
        }
    }

    /// Returns the frame as if BPF had read it. `None` if its code may have been replaced.
    pub fn of(&self, process: &AttachedProcess, sampled: &SampledFrame) -> Option<SampledFrame> {
        if !sampled.frame.is_recalled() {
            return Some(*sampled);
        }
        Some(SampledFrame { frame: self.0.get(&key(process, sampled))?.frame?, ..*sampled })
    }

    pub fn end_batch(&mut self) {
        let now = Monotonic::now();
        self.0.retain(|_, verdict| now.since(verdict.until) < KEEP_VERDICTS);
    }
}
