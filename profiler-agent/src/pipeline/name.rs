//! The third thread. It names what was walked, and makes blocks of the model.

use std::sync::Arc;
use std::time::Duration;

use profiler_model::time::UnixNanos;
use profiler_model::{
    Block, Branch, Coverage, Dictionary, Extent, Frame, Interned, Kind, Labels, Outcome, Sample,
    Stack, Text, Weight,
};
use rustc_hash::FxHashMap;

use super::novelty::{KEPT_FRAMES, Novelty};
use super::statistics::{Statistics, TABLE_FULL, add_loss};
use super::walk::{Thread, Walked, WalkedBatch};
use crate::ageing::SweepTimer;
use crate::binaries::Binaries;
use crate::budget::Budget;
use crate::processes::labels::Placement;
use crate::sources::Shaper;
use crate::sources::allocations::Ledger;
use crate::sources::stalls::Detector;
use crate::symbols::FrameCache;
use crate::sys::Monotonic;

const CAUGHT_UP: Duration = Duration::from_secs(2);
const COLLECT_GARBAGE: Duration = Duration::from_secs(30);
/// Two readings of the clocks differ by this much at most, unless the wall clock was set.
const CLOCK_STEP_NS: u64 = 20_000_000;

pub struct Namer {
    pub frames: FrameCache,
    dictionary: Dictionary,
    shaper: Shaper,
    /// By thread, and whether its title was known. A sample with no user stack brings none.
    labels: FxHashMap<(Thread, bool), Interned<Labels>>,
    /// `None` keeps every stack whole.
    pub novelty: Option<Novelty>,
    /// The wall time at which the monotonic clock read 0.
    epoch: UnixNanos,
    follows_the_clock: bool,
    sweep: SweepTimer,
    collected: Monotonic,
    /// The dictionary's size at that time, and by how much it may grow.
    collected_to: usize,
    max_garbage: usize,
}

fn epoch() -> UnixNanos {
    // The thread may lose its CPU between two readings, which would look like a step of the clock.
    loop {
        let (before, wall, after) = (Monotonic::now(), UnixNanos::now(), Monotonic::now());
        if after.since(before) < Duration::from_millis(1) {
            return wall.minus(after.0);
        }
    }
}

impl Namer {
    pub fn new(binaries: Arc<Binaries>, functions: &[(String, bool)], budget: Budget) -> Self {
        Self {
            frames: FrameCache::new(binaries, budget.frames()),
            shaper: Shaper::new(functions),
            dictionary: Dictionary::default(),
            labels: FxHashMap::default(),
            novelty: None,
            epoch: epoch(),
            follows_the_clock: true,
            sweep: SweepTimer::default(),
            collected: Monotonic(0),
            collected_to: 0,
            max_garbage: budget.garbage(),
        }
    }

    pub fn fix_epoch(&mut self, epoch: UnixNanos) {
        (self.epoch, self.follows_the_clock) = (epoch, false);
    }

    fn collect_garbage(&mut self, now: Monotonic) {
        if self.sweep.is_due() {
            self.frames.forget_unused();
        }
        if now.since(self.collected) >= COLLECT_GARBAGE
            || self.dictionary.size() > self.collected_to + self.max_garbage
        {
            self.labels.clear();
            self.dictionary.collect_garbage();
            (self.collected, self.collected_to) = (now, self.dictionary.size());
        }
    }

    /// Nearly all samples have only frames that are known, and those take one pass.
    fn stacks(&mut self, batch: &mut WalkedBatch) -> Vec<Interned<Stack>> {
        let Self { frames, dictionary, novelty, .. } = self;
        let mut intern =
            |walked: &mut Walked, mut frames: &[&Interned<Frame>], dictionary: &mut Dictionary| {
                if novelty
                    .as_mut()
                    .is_some_and(|novelty| !novelty.admits(walked.thread.pid, walked.time, frames))
                {
                    (frames, walked.outcome) = (&frames[..KEPT_FRAMES], Outcome::TooDeep);
                }
                dictionary.stack_of(frames, walked.outcome)
            };
        let (mut found, mut new, mut earlier) = (Vec::new(), Vec::new(), &[][..]);
        let known = Vec::from_iter(batch.samples.iter_mut().map(|walked| {
            let locations = &batch.locations[walked.stack.clone()];
            // Samples in a row mostly have the same callers, and those are not looked up again.
            let pairs = locations.iter().rev().zip(earlier.iter().rev());
            let shared = pairs.take_while(|(this, other)| this == other).count();
            let own = &locations[..locations.len() - shared];
            new.clear();
            new.extend(own.iter().map_while(|location| frames.known(location)));
            (new.len() == own.len() && walked.branches.is_empty()).then(|| {
                found.splice(..earlier.len() - shared, new.iter().copied());
                earlier = locations;
                intern(walked, &found, dictionary)
            })
        }));
        let others = batch.samples.iter().zip(&known).filter(|(_, known)| known.is_none());
        let locations = others.flat_map(|(Walked { stack, branches, .. }, _)| {
            &batch.locations[stack.start..stack.end + 2 * branches.len()]
        });
        frames.prepare(locations, &batch.binaries, dictionary);
        let stack = |(walked, known): (&mut Walked, Option<_>)| {
            known.unwrap_or_else(|| {
                let locations = batch.locations[walked.stack.clone()].iter();
                let frames =
                    Vec::from_iter(locations.map(|location| frames.frame(*location, dictionary)));
                intern(walked, &Vec::from_iter(&frames), dictionary)
            })
        };
        let stacks = batch.samples.iter_mut().zip(known).map(stack).collect();
        novelty.iter_mut().for_each(|novelty| novelty.end_batch(batch.range.end));
        stacks
    }

    pub fn name(&mut self, batch: &mut WalkedBatch) -> Block {
        self.collect_garbage(batch.range.end);
        // Kept as it is otherwise, so that one block ends exactly where the next begins.
        let current = epoch();
        if self.follows_the_clock && current.0.abs_diff(self.epoch.0) > CLOCK_STEP_NS {
            self.epoch = current;
        }
        batch.kernel_code.drain(..).for_each(|code| self.frames.announce(code));
        self.frames.begin_batch(std::mem::take(&mut batch.named), &mut self.dictionary);
        let stacks = self.stacks(batch);
        let Self { frames, dictionary, labels, epoch, .. } = self;
        let mut samples = Vec::with_capacity(batch.samples.len());
        for (walked, stack) in batch.samples.iter().zip(stacks) {
            let thread = walked.thread;
            let title = batch.titles.get(&(thread.pid, thread.process));
            let labels = labels.entry((thread, title.is_some())).or_insert_with(|| {
                let title = title.cloned().unwrap_or_default();
                label(thread, &batch.placements[&thread.cgroup_id], title, dictionary)
            });
            let ends = batch.locations[walked.stack.end..].as_chunks::<2>().0;
            let branch = |(branch, ends): (&crate::events::Branch, &[_; 2])| {
                let [from, to] = ends.map(|location| frames.frame(location, dictionary));
                Branch { from, to, mispredicted: branch.mispredicted, cycles: branch.cycles.into() }
            };
            let branches = (!walked.branches.is_empty())
                .then(|| Vec::from_iter(walked.branches.iter().zip(ends).map(branch)).into());
            // A straggler counts in the block that it came with. A wait that was moved would
            // overlap the next, and the history expects waits to reach back anyway.
            let is_interval = walked.payload.kind().extent() == Extent::Interval;
            let time = if is_interval { walked.time } else { walked.time.max(batch.range.start) };
            let sample = Sample {
                time: Some(epoch.plus(time.0)),
                kind: walked.payload.kind(),
                call: None,
                stall: None,
                branches,
                labels: labels.clone(),
                stack,
                weight: Weight { count: 1, nanos: walked.payload.weight() },
            };
            self.shaper.shape((walked.payload, walked.time), sample, dictionary, &mut samples);
        }
        // Samples that are still in a queue need their files, however long they have waited.
        if Monotonic::now().since(batch.range.end) < CAUGHT_UP {
            frames.close_idle_files();
        }
        let range = epoch.plus(batch.range.start.0)..epoch.plus(batch.range.end.0);
        if let Some(stalls) = &mut self.shaper.stalls {
            samples.extend(stalls.take_until(range.end, dictionary));
        }
        if let Some(ledger) = &mut self.shaper.ledger {
            let table_full = Kind::Memory.loss_key(TABLE_FULL);
            if batch.lost.keys().any(|key| Kind::Memory.owns_loss(key) && *key != table_full) {
                ledger.forget_mappings();
            }
            ledger.upkeep(batch.range.end);
        }
        Block {
            samples,
            coverage: Coverage { lost: batch.lost.clone(), ..Coverage::of(range, batch.period_ns) },
        }
    }

    pub fn find_stalls(&mut self, shortest: Duration) {
        self.shaper.stalls = Some(Detector::new(shortest));
    }

    pub fn keep_allocations(&mut self, ledger: Ledger) {
        self.shaper.ledger = Some(ledger);
    }

    /// After the last batch, which is `last`, returns the memory that is still in use, or the stalls
    /// that were still going on.
    pub fn finish(&mut self, last: &Coverage) -> Option<Block> {
        if let Some(samples) = self.shaper.ledger.take().map(Ledger::finish) {
            // Each keeps the time of its allocation, which other blocks have covered.
            let range = samples.first()?.time?..last.range.as_ref()?.end;
            return Some(Block {
                samples,
                coverage: Coverage { range: Some(range), ..last.clone() },
            });
        }
        let samples =
            self.shaper.stalls.as_mut()?.take_until(UnixNanos(i64::MAX), &mut self.dictionary);
        let end = last.range.as_ref().filter(|_| !samples.is_empty())?.end;
        Some(Block { samples, coverage: Coverage::of(end..end.plus(1), last.period_ns) })
    }

    /// Counts the stalls in a block that it has just made.
    pub fn count_stalls(&self, block: &Block, statistics: &mut Statistics) {
        let Some(detector) = &self.shaper.stalls else { return };
        statistics.stalls = detector.tally();
        for stall in block.samples.iter().rev().take_while(|sample| sample.stall.is_some()) {
            *statistics.outcomes.entry(stall.stack.outcome).or_default() += stall.weight.count;
            statistics.reported[stall.kind as usize] += stall.weight.count;
        }
    }
}

fn label(
    thread: Thread,
    placement: &Placement,
    title: Text,
    dictionary: &mut Dictionary,
) -> Interned<Labels> {
    let labels = Labels {
        pid: thread.pid.0,
        tid: thread.tid.0,
        comm: dictionary.text(&thread.comm.text()),
        process: dictionary.text(&thread.process.text()),
        cgroup: dictionary.text(&placement.cgroup),
        unit: dictionary.text(&placement.unit),
        container_id: dictionary.text(&placement.container_id),
        pod_uid: dictionary.text(&placement.pod_uid),
        title,
        pod: dictionary.text(&placement.names.pod),
        namespace: dictionary.text(&placement.names.namespace),
        container: dictionary.text(&placement.names.container),
    };
    dictionary.labels(labels)
}

pub fn count(batch: &WalkedBatch, statistics: &mut Statistics) {
    batch.lost.iter().for_each(|(reason, count)| add_loss(&mut statistics.lost, reason, *count));
    for sample in batch.samples.iter().filter(|sample| !sample.payload.is_evidence()) {
        *statistics.outcomes.entry(sample.outcome).or_default() += sample.payload.count();
        statistics.reported[sample.payload.kind() as usize] += sample.payload.count();
    }
    statistics.named_until = batch.range.end;
    statistics.walks_in_kernel += batch.walks_in_kernel;
    statistics.walks_in_agent += batch.walks_in_agent;
    statistics.kernel_table_bytes = batch.kernel_table_bytes;
}
