//! Turns the user stack of a sample into locations: it has the unwinder walk it, has the runtimes
//! name their frames, and publishes what the kernel lacked.

use std::sync::Arc;
use std::time::Instant;

use profiler_common::process::NO_TABLE;
use profiler_common::runtimes::Attachment;
use profiler_model::Outcome;
use rustc_hash::FxHashMap;

use crate::ageing::SweepTimer;
use crate::binaries::{Binaries, Binary, BinaryId, Origin};
use crate::events::{Payload, Sample, UserStack};
use crate::ids::{Pid, RuntimeAddress};
use crate::lock;
use crate::processes::{Location, Mapping, Process};
use crate::publish::SharedPublisher;
use crate::runtimes::{self, FrameNamers, SampledStack, Setup};
use crate::sys::Monotonic;
use crate::unwind::{Needs, TableCache, Unwinder};

/// One walk may have so many tables compiled. Small ones can push each other out of a full cache.
const MAX_LOADS: usize = 64;

pub struct UserStacks {
    files: ReferredFiles,
    tables: TableCache,
    /// `None` leaves every walk to the agent.
    pub publisher: Option<SharedPublisher>,
    pub runtimes: FrameNamers,
    /// The processes that the kernel walks without some file's table, and when to try that again.
    retry_at: FxHashMap<Pid, Instant>,
    sweep: SweepTimer,
}

/// The files that the locations of the batch in hand refer to. They must stay within reach until
/// the batch has been named.
struct ReferredFiles {
    binaries: Arc<Binaries>,
    by_id: FxHashMap<BinaryId, Arc<Binary>>,
}

impl ReferredFiles {
    #[inline]
    fn note(&mut self, sample: &Sample, Mapping { region, .. }: &Mapping) {
        if let Some(binary) = &region.binary {
            self.by_id.entry(binary.id).or_insert_with(|| {
                let origin = Origin {
                    pid: sample.pid,
                    tid: sample.tid,
                    addresses: region.addresses.clone(),
                };
                self.binaries.keep_reachable(binary, origin);
                Arc::clone(binary)
            });
        }
    }
}

fn sampled<'a>(time: Monotonic, sample: &Sample, process: &'a Process) -> SampledStack<'a> {
    SampledStack {
        time,
        pid: sample.pid,
        tid: sample.tid,
        image: sample.user_stack.as_ref().map_or(bytemuck::Zeroable::zeroed(), |stack| stack.image),
        process,
        is_whole: false,
        runtime_frames: &[],
        has_more_runtime_frames: false,
    }
}

impl UserStacks {
    pub fn new(binaries: Arc<Binaries>, publisher: Option<SharedPublisher>, setup: Setup) -> Self {
        Self {
            tables: TableCache::new(Arc::clone(&binaries), setup.budget.unwind_table_bytes()),
            files: ReferredFiles { binaries, by_id: FxHashMap::default() },
            publisher,
            runtimes: FrameNamers::new(setup),
            retry_at: FxHashMap::default(),
            sweep: SweepTimer::default(),
        }
    }

    /// Appends the user frames to `into`, leaf first.
    pub fn walk(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        into: &mut Vec<Location>,
    ) -> Outcome {
        let (first, unwinder) =
            (into.len(), Unwinder { space: &process.space, tables: &self.tables });
        let checked = unwinder.check(stack, into, &mut |mapping| self.files.note(sample, mapping));
        let (outcome, attachment) = match checked {
            Some(outcome) => (outcome, None),
            None => self.finish(time, sample, stack, process, into),
        };
        let of_blocked_thread = match (sample.payload, attachment) {
            (Payload::UnfinishedWait(wait), Some(attachment)) => {
                runtimes::frames_of_blocked_thread(sample.pid, sample.tid, wait, attachment)
            }
            _ => None,
        };
        let (runtime_frames, has_more_runtime_frames) = match &of_blocked_thread {
            Some((frames, has_more)) => (frames, *has_more),
            None => (&stack.runtime_frames, stack.has_more_runtime_frames),
        };
        let sampled = SampledStack {
            is_whole: outcome == Outcome::Whole,
            runtime_frames,
            has_more_runtime_frames,
            ..sampled(time, sample, process)
        };
        self.runtimes.name_frames(&sampled, into, first);
        if sampled.is_whole && has_more_runtime_frames { Outcome::TooDeep } else { outcome }
    }

    /// Appends the place of one address that is no part of the stack.
    pub fn locate(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        process: Option<&Process>,
        address: RuntimeAddress,
        into: &mut Vec<Location>,
    ) {
        let Some((process, mapping)) =
            process.and_then(|process| Some((process, process.space.find(address)?)))
        else {
            return into.push(Location::Kernel { address });
        };
        self.files.note(sample, mapping);
        into.push(mapping.locate(address));
        self.runtimes.name_frames(&sampled(time, sample, process), into, into.len() - 1);
    }

    /// Also returns how to find the frames of a runtime that the walk has passed through.
    fn finish(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        into: &mut Vec<Location>,
    ) -> (Outcome, Option<Attachment>) {
        let Some(rest) = &stack.rest else { return (Outcome::BeyondStackCopy, None) };
        let (walked, mut loads) = (into.len(), 0..MAX_LOADS);
        loop {
            let unwinder = Unwinder { space: &process.space, tables: &self.tables };
            let enter = &mut |mapping: &Mapping| self.files.note(sample, mapping);
            let (outcome, needs) = unwinder.finish(rest, stack.code_addresses.len(), into, enter);
            let Some(binary) = needs.missing_table.as_ref().filter(|_| loads.next().is_some())
            else {
                return (outcome, self.publish(sample.pid, stack, process, &needs, outcome, time));
            };
            self.tables.load(binary);
            into.truncate(walked);
        }
    }

    fn publish(
        &mut self,
        pid: Pid,
        stack: &UserStack,
        process: &Process,
        needs: &Needs,
        outcome: Outcome,
        time: Monotonic,
    ) -> Option<Attachment> {
        let mut attachment = None;
        for needed in &needs.mappings {
            let Some(Mapping { region, .. }) = process.space.find(RuntimeAddress(needed.start))
            else {
                continue;
            };
            let Some(binary) = &region.binary else { continue };
            if let Some(runtime) =
                self.tables.mark_used(binary.id).and_then(|compiled| compiled.runtime.as_ref())
            {
                attachment = self.runtimes.attach(binary.id, runtime, region.bias());
            }
            if needed.table == NO_TABLE && binary.is_reachable() {
                let due = self.tables.retry_at(binary.id).unwrap_or_else(Instant::now);
                self.retry_at
                    .entry(pid)
                    .and_modify(|other| *other = due.min(*other))
                    .or_insert(due);
            }
        }
        let Some(mut publisher) = self.publisher.as_deref().map(lock) else { return attachment };
        let table = |id| self.tables.get(BinaryId(id)).map(|compiled| &compiled.table);
        for (key, table) in needs.pages.iter().filter_map(|key| Some((key, table(key.table)?))) {
            publisher.page(*key, table);
        }
        publisher.process(
            pid,
            stack.image,
            process.version,
            &needs.mappings,
            attachment,
            (stack.version == 0).then_some(time),
        );
        // The stack goes on where no copy reaches, as across a switch of stacks. Such a walk is
        // whole only in the kernel, so that must not go on missing pages one by one.
        if outcome == Outcome::BeyondStackCopy {
            for (id, table) in needs
                .mappings
                .iter()
                .filter_map(|mapping| Some((mapping.table, table(mapping.table)?)))
            {
                publisher.table(id, table);
            }
        }
        attachment
    }

    /// Returns the files that the batch refers to.
    pub fn end_batch(&mut self) -> FxHashMap<BinaryId, Arc<Binary>> {
        self.tables.end_batch();
        self.runtimes.end_batch();
        if self.sweep.is_due() {
            self.forget_unused();
        }
        std::mem::take(&mut self.files.by_id)
    }

    fn forget_unused(&mut self) {
        let mut publisher = self.publisher.as_deref().map(lock);
        let in_kernel =
            publisher.as_ref().map(|publisher| publisher.tables_in_use()).unwrap_or_default();
        self.tables.forget_unused(&in_kernel);
        if let Some(publisher) = &mut publisher {
            publisher.keep_tables(|id| {
                in_kernel.contains(&id) || self.tables.get(BinaryId(id)).is_some()
            });
        }
        self.runtimes.forget_unused();
    }

    /// The kernel must forget how it walks these processes, since a table may be had by now.
    pub fn take_due_for_retry(&mut self) -> Vec<Pid> {
        let now = Instant::now();
        self.retry_at.extract_if(|_, due| *due <= now).map(|(pid, _)| pid).collect()
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.retry_at.remove(&pid);
        self.runtimes.forget_process(pid);
    }
}
