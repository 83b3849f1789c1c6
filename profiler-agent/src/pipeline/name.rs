//! The third thread. It names what was walked, and makes blocks of the model.

use std::time::Duration;

use profiler_model::time::UnixNanos;
use profiler_model::{
    Block, Branch, Coverage, Dictionary, Interned, Labels, Sample, Stack, Weight,
};
use rustc_hash::FxHashMap;

use super::shape::Shaper;
use super::statistics::{Statistics, add_loss};
use super::walk::{Batch, Thread};
use crate::kernel::Monotonic;
use crate::processes::labels::Placement;
use crate::symbols::Frames;

const CAUGHT_UP: Duration = Duration::from_secs(2);
const COLLECT_GARBAGE: Duration = Duration::from_secs(30);
/// Two readings of the clocks differ by this much at most, unless the wall clock was set.
const CLOCK_STEP_NS: u64 = 20_000_000;

pub struct Namer {
    pub frames: Frames,
    dictionary: Dictionary,
    shaper: Shaper,
    labels: FxHashMap<Thread, Interned<Labels>>,
    period_ns: u64,
    /// The wall time at which the monotonic clock read 0.
    epoch: UnixNanos,
    follows_the_clock: bool,
    collected: Monotonic,
}

fn epoch() -> UnixNanos {
    UnixNanos::now().minus(Monotonic::now().0)
}

impl Namer {
    pub fn new(frames: Frames, period_ns: u64, functions: &[(String, bool)]) -> Self {
        Self {
            frames,
            shaper: Shaper::new(functions),
            dictionary: Dictionary::default(),
            labels: FxHashMap::default(),
            period_ns,
            epoch: epoch(),
            follows_the_clock: true,
            collected: Monotonic(0),
        }
    }

    pub fn fix_epoch(&mut self, epoch: UnixNanos) {
        (self.epoch, self.follows_the_clock) = (epoch, false);
    }

    pub fn name(&mut self, batch: &mut Batch) -> Block {
        if batch.range.end.since(self.collected) >= COLLECT_GARBAGE {
            self.collected = batch.range.end;
            self.labels.clear();
            self.dictionary.collect_garbage();
        }
        // Kept as it is otherwise, so that one block ends exactly where the next begins.
        let current = epoch();
        if self.follows_the_clock && current.0.abs_diff(self.epoch.0) > CLOCK_STEP_NS {
            self.epoch = current;
        }
        batch.kernel_code.drain(..).for_each(|code| self.frames.announce(code));
        let Self { frames, dictionary, labels, epoch, .. } = self;
        frames.prepare(&batch.locations, &batch.binaries, dictionary);
        frames.add_named(std::mem::take(&mut batch.named), dictionary);
        let mut samples = Vec::with_capacity(batch.samples.len());
        for walked in &batch.samples {
            let thread = walked.thread;
            let labels = labels
                .entry(thread)
                .or_insert_with(|| label(thread, &batch.placements[&thread.cgroup_id], dictionary));
            let ends = batch.locations[walked.stack.end..].as_chunks::<2>().0;
            let branch = |(branch, ends): (&crate::events::Branch, &[_; 2])| {
                let [from, to] = ends.map(|location| frames.frame(location, dictionary));
                Branch { from, to, mispredicted: branch.mispredicted, cycles: branch.cycles.into() }
            };
            let branches = (!walked.branches.is_empty())
                .then(|| Vec::from_iter(walked.branches.iter().zip(ends).map(branch)).into());
            let frames = batch.locations[walked.stack.clone()]
                .iter()
                .map(|location| frames.frame(*location, dictionary));
            let stack = Stack { frames: frames.collect(), outcome: walked.outcome };
            let sample = Sample {
                // A straggler counts in the block that it came with.
                time: Some(epoch.plus(walked.time.max(batch.range.start).0)),
                kind: walked.occasion.kind(),
                call: None,
                branches,
                labels: labels.clone(),
                stack: dictionary.stack(stack),
                weight: Weight { count: 1, nanos: walked.weight_ns },
            };
            self.shaper.shape(walked.occasion, sample, dictionary, &mut samples);
        }
        // Samples that are still in a queue need their files, however long they have waited.
        if Monotonic::now().since(batch.range.end) < CAUGHT_UP {
            frames.close_idle_files();
        }
        let range = epoch.plus(batch.range.start.0)..epoch.plus(batch.range.end.0);
        Block {
            samples,
            coverage: Coverage { lost: batch.lost.clone(), ..Coverage::of(range, self.period_ns) },
        }
    }
}

fn label(thread: Thread, placement: &Placement, dictionary: &mut Dictionary) -> Interned<Labels> {
    let labels = Labels {
        pid: thread.pid,
        tid: thread.tid,
        comm: dictionary.text(&thread.comm.text()),
        process: dictionary.text(&thread.process.text()),
        cgroup: dictionary.text(&placement.cgroup),
        unit: dictionary.text(&placement.unit),
        container_id: dictionary.text(&placement.container_id),
        pod_uid: dictionary.text(&placement.pod_uid),
    };
    dictionary.labels(labels)
}

pub fn count(batch: &Batch, statistics: &mut Statistics) {
    batch.lost.iter().for_each(|(reason, count)| add_loss(&mut statistics.lost, reason, *count));
    batch
        .samples
        .iter()
        .for_each(|sample| *statistics.outcomes.entry(sample.outcome).or_default() += 1);
    statistics.walks_in_kernel += batch.walks_in_kernel;
    statistics.walks_in_agent += batch.walks_in_agent;
    statistics.kernel_table_bytes = batch.kernel_table_bytes;
}
