//! Turns the user stack of a sample into locations: it has the unwinder walk it, has the runtimes
//! name their frames, and publishes what the kernel lacked.

mod publishing;
mod referred_files;
mod runtime_search;

use std::sync::Arc;
use std::time::Instant;

use profiler_model::Outcome;
use referred_files::ReferredFiles;
use rustc_hash::FxHashMap;

use crate::ageing::SweepTimer;
use crate::binaries::{Binaries, Binary, BinaryId};
use crate::events::{Payload, Sample, UserStack};
use crate::ids::{Pid, RuntimeAddress};
use crate::lock;
use crate::processes::{Location, Mapping, Process};
use crate::publish::SharedPublisher;
use crate::runtimes::memory::ALLOWANCE;
use crate::runtimes::{self, FrameNamers, SampledFrame, SampledStack, Setup};
use crate::sys::Monotonic;
use crate::unwind::{GeneratedCode, TableCache, Unwinder};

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
    is_live: bool,
    /// What walks may still read from each process in this batch.
    allowances: FxHashMap<Pid, u64>,
}

fn sampled<'a>(time: Monotonic, sample: &Sample, process: &'a Process) -> SampledStack<'a> {
    SampledStack {
        time,
        pid: sample.pid,
        tid: sample.tid,
        image: sample.user_stack.as_ref().map_or(bytemuck::Zeroable::zeroed(), |stack| stack.image),
        process,
        described_frames: &[],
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
            is_live: setup.is_live,
            allowances: FxHashMap::default(),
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
        let checked = unwinder
            .check(stack, into, &mut |mapping| self.files.note((sample.pid, sample.tid), mapping));
        let (outcome, described_later) = match checked {
            Some(outcome) => (outcome, Vec::new()),
            None => self.finish(time, sample, stack, process, into),
        };
        let of_blocked_thread = match sample.payload {
            Payload::UnfinishedWait(wait) => {
                self.runtimes.readers.of(sample.pid, &stack.image).and_then(|attached| {
                    runtimes::frames_of_blocked_thread(
                        (sample.pid, sample.tid),
                        wait,
                        Arc::clone(&attached.reader),
                    )
                })
            }
            _ => None,
        };
        let (runtime_frames, has_more_runtime_frames) = match &of_blocked_thread {
            Some((frames, has_more)) => (frames, *has_more),
            None => (&stack.runtime_frames, stack.has_more_runtime_frames),
        };
        let sampled = SampledStack {
            described_frames: &[&stack.described_frames[..], &described_later].concat(),
            runtime_frames,
            has_more_runtime_frames,
            ..sampled(time, sample, process)
        };
        self.runtimes.name_frames(&sampled, outcome, into, first)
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
        self.files.note((sample.pid, sample.tid), mapping);
        into.push(mapping.locate(address));
        self.runtimes.name_frames(
            &sampled(time, sample, process),
            Outcome::Whole,
            into,
            into.len() - 1,
        );
    }

    /// Also returns what the runtime has said about the frames of this part of the walk.
    fn finish(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        into: &mut Vec<Location>,
    ) -> (Outcome, Vec<(usize, SampledFrame)>) {
        let Some(rest) = &stack.rest else { return (Outcome::BeyondStackCopy, Vec::new()) };
        let (walked, mut loads) = (into.len(), 0..MAX_LOADS);
        loop {
            let unwinder = Unwinder { space: &process.space, tables: &self.tables };
            let enter = &mut |mapping: &Mapping| self.files.note((sample.pid, sample.tid), mapping);
            let attachment =
                self.runtimes.readers.of(sample.pid, &stack.image).map(|found| found.attachment);
            let runtime = attachment.map(|attachment| {
                let allowance = self.allowances.entry(sample.pid).or_insert(ALLOWANCE);
                GeneratedCode::new(attachment, (sample.pid, sample.tid), allowance)
            });
            let (outcome, needs) =
                unwinder.finish(rest, stack.code_addresses.len(), runtime, into, enter);
            if self.find_runtime(sample, stack, process, &needs) {
                // The walk is made again, with the runtime's help.
            } else if let Some(binary) =
                needs.missing_table.as_ref().filter(|_| loads.next().is_some())
            {
                self.tables.load(binary);
            } else {
                self.publish(sample.pid, stack, process, &needs, outcome, time);
                if let Some((depth, _)) = needs.described_frames.first()
                    && self.may_have_unloaded(sample, stack, time)
                {
                    into.truncate(walked - stack.code_addresses.len() + depth + 1);
                    return (Outcome::StaleMapping, Vec::new());
                }
                return (outcome, needs.described_frames);
            }
            into.truncate(walked);
        }
    }

    /// The code of a thread that is still blocked cannot have been unloaded.
    fn may_have_unloaded(&self, sample: &Sample, stack: &UserStack, since: Monotonic) -> bool {
        let attached = self.runtimes.readers.of(sample.pid, &stack.image);
        let unloading = attached.and_then(|attached| attached.unloading.as_ref());
        !matches!(sample.payload, Payload::UnfinishedWait(_))
            && unloading.is_some_and(|it| it.may_have_happened((sample.pid, sample.tid), since))
    }

    fn retry(&mut self, pid: Pid, due: Instant) {
        self.retry_at.entry(pid).and_modify(|other| *other = due.min(*other)).or_insert(due);
    }

    /// Returns the files that the batch refers to.
    pub fn end_batch(&mut self) -> FxHashMap<BinaryId, Arc<Binary>> {
        self.tables.end_batch();
        self.runtimes.end_batch();
        self.allowances.clear();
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
