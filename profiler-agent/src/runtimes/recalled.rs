//! Confirms the frames that BPF has recalled from an earlier sample, and not read.
//!
//! Such a frame names a witness: the object that its stack pointed to. That led to the frame's code before
//! the sample. If it still does at any time after the sample, nothing else has had its place in between.

use profiler_common::runtimes::RuntimeFrame;
use rustc_hash::FxHashMap;

use super::interface::{SampledFrame, SampledStack};
use super::readers::AttachedProcess;
use super::recheck::{KEEP_VERDICTS, recheck};
use crate::sys::Monotonic;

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
        for (frame, sampled) in
            recheck(stack, process, due, |reader, it, memory| reader.confirm(it, memory))
        {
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
