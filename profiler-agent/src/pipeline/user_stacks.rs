//! Turns the user stack of a sample into locations: it has the unwinder walk it, has the runtimes
//! name their frames, and publishes what the kernel lacked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use profiler_common::process::{Image, NO_TABLE};
use profiler_model::Outcome;
use rustc_hash::FxHashMap;

use crate::ageing::SweepTimer;
use crate::binaries::{Binaries, Binary, BinaryId, Origin};
use crate::events::{Payload, Sample, UserStack};
use crate::ids::{Pid, RuntimeAddress, Tid};
use crate::lock;
use crate::processes::{Location, Mapping, Process};
use crate::publish::SharedPublisher;
use crate::runtimes::memory::ALLOWANCE;
use crate::runtimes::{self, FrameNamers, Recognition, SampledFrame, SampledStack, Setup};
use crate::sys::Monotonic;
use crate::unwind::{Compiled, GeneratedCode, Needs, TableCache, Unwinder, kernel_mapping};

/// One walk may have so many tables compiled. Small ones can push each other out of a full cache.
const MAX_LOADS: usize = 64;
/// A runtime is among so many of a process's largest files, and has this much code.
const LARGEST_FILES: usize = 4;
const MIN_RUNTIME_BYTES: u64 = 3 << 19;
/// For a runtime that is still starting.
const ATTACH_AGAIN: Duration = Duration::from_millis(100);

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

/// The files that the locations of the batch in hand refer to. They must stay within reach until
/// the batch has been named.
struct ReferredFiles {
    binaries: Arc<Binaries>,
    by_id: FxHashMap<BinaryId, Arc<Binary>>,
}

impl ReferredFiles {
    #[inline]
    fn note(&mut self, (pid, tid): (Pid, Tid), Mapping { region, .. }: &Mapping) {
        if let Some(binary) = &region.binary {
            self.by_id.entry(binary.id).or_insert_with(|| {
                let origin = Origin { pid, tid, addresses: region.addresses.clone() };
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
        described_frames: &[],
        runtime_frames: &[],
        has_more_runtime_frames: false,
    }
}

fn largest_files(process: &Process) -> Vec<&Mapping> {
    let bytes =
        |mapping: &Mapping| mapping.region.addresses.end.0 - mapping.region.addresses.start.0;
    let is_large =
        |mapping: &&Mapping| mapping.region.binary.is_some() && bytes(mapping) >= MIN_RUNTIME_BYTES;
    let mut files = Vec::from_iter(process.space.iter().filter(is_large));
    files.sort_by_key(|mapping| std::cmp::Reverse(bytes(mapping)));
    files.truncate(LARGEST_FILES);
    files
}

fn is_c_library(binary: &Binary) -> bool {
    let name = binary.path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libc.so") || name.starts_with("ld-musl")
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
            if let Some(binary) = needs.missing_table.as_ref().filter(|_| loads.next().is_some()) {
                self.tables.load(binary);
            } else if !self.find_runtime(sample, stack, process, &needs) {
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

    /// Returns whether the process's runtime has been found just now, in a file that the walk has passed through.
    fn find_runtime(
        &mut self,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        needs: &Needs,
    ) -> bool {
        if !self.is_live || self.runtimes.readers.is_settled(sample.pid, &stack.image) {
            return false;
        }
        let mut candidates = Vec::from_iter(
            needs
                .mappings
                .iter()
                .filter_map(|needed| process.space.find(RuntimeAddress(needed.start))),
        );
        // Generated code may not be walkable without its runtime, so the walk never reaches that.
        if candidates.iter().any(|mapping| mapping.region.binary.is_none()) {
            candidates.extend(largest_files(process));
        }
        let is_found = self.attach((sample.pid, sample.tid), stack.image, candidates);
        if is_found && process.space.iter().any(|mapping| mapping.region.binary.is_none()) {
            self.publish_runtime(sample.pid, stack.image, process);
        }
        is_found
    }

    /// Lets BPF read a runtime's frames from the first sample of a process that is running already.
    pub fn prepare(&mut self, pid: Pid, process: &Process) {
        let Some(image) = process.start_stack.map(Image::starting_at) else { return };
        if self.attach((pid, pid.first_thread()), image, largest_files(process)) {
            self.publish_runtime(pid, image, process);
        }
    }

    /// Gives the kernel the runtime, its generated code and the C library, before any walk has needed them.
    /// A walk that the agent finishes sees the runtime's objects too late to name them all.
    fn publish_runtime(&mut self, pid: Pid, image: Image, process: &Process) {
        let Some(attached) = self.runtimes.readers.of(pid, &image) else { return };
        let (runtime, attachment, mut mappings) =
            (attached.binary, attached.attachment, Vec::new());
        let Some(publisher) = self.publisher.clone() else { return };
        for mapping @ Mapping { region, .. } in process.space.iter() {
            let Some(binary) = &region.binary else {
                mappings.push(kernel_mapping(region, NO_TABLE));
                continue;
            };
            if (binary.id == runtime || is_c_library(binary))
                && let Some(compiled) = self.compiled((pid, pid.first_thread()), mapping)
            {
                lock(&publisher).table(binary.id.0, &compiled.table);
                mappings.push(kernel_mapping(region, binary.id.0));
            }
        }
        lock(&publisher).process(pid, image, process.version, &mappings, Some(attachment), None);
    }

    /// Loads the table of the mapped file if need be.
    fn compiled(&mut self, thread: (Pid, Tid), mapping: &Mapping) -> Option<&Compiled> {
        let binary = mapping.region.binary.as_ref()?;
        if self.tables.get(binary.id).is_none() && self.tables.can_load(binary) {
            self.files.note(thread, mapping);
            self.tables.load(binary);
        }
        self.tables.mark_used(binary.id)
    }

    /// Attaches to the first of these mappings that is of a runtime.
    fn attach(&mut self, thread: (Pid, Tid), image: Image, candidates: Vec<&Mapping>) -> bool {
        for mapping @ Mapping { region, .. } in candidates {
            let found =
                self.compiled(thread, mapping).and_then(|compiled| compiled.runtime.clone());
            if let Some(Recognition::Runtime(file)) = found {
                let attached = self.runtimes.readers.attach(thread, image, &file, region);
                if attached.is_none() {
                    self.retry(thread.0, Instant::now() + ATTACH_AGAIN);
                }
                return attached.is_some();
            }
        }
        false
    }

    fn retry(&mut self, pid: Pid, due: Instant) {
        self.retry_at.entry(pid).and_modify(|other| *other = due.min(*other)).or_insert(due);
    }

    fn publish(
        &mut self,
        pid: Pid,
        stack: &UserStack,
        process: &Process,
        needs: &Needs,
        outcome: Outcome,
        time: Monotonic,
    ) {
        for needed in &needs.mappings {
            let mapping = process.space.find(RuntimeAddress(needed.start));
            let Some(binary) = mapping.and_then(|mapping| mapping.region.binary.as_ref()) else {
                continue;
            };
            let compiled = self.tables.mark_used(binary.id);
            if let Some(Recognition::CoroutineLibrary) =
                compiled.and_then(|compiled| compiled.runtime.as_ref())
            {
                self.runtimes.note_coroutine_library(binary.id);
            }
            if needed.table == NO_TABLE && binary.is_reachable() {
                self.retry(pid, self.tables.retry_at(binary.id).unwrap_or_else(Instant::now));
            }
        }
        let Some(mut publisher) = self.publisher.as_deref().map(lock) else { return };
        let attachment = self.runtimes.readers.of(pid, &stack.image).map(|found| found.attachment);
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
