//! The second thread. It applies events in order, and so walks each stack over the mappings that
//! held when it was taken.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use profiler_model::{Outcome, Text};
use rustc_hash::FxHashMap;

use super::drain::DrainedBatch;
use super::statistics::{Losses, QUEUE_FULL, add_loss};
use super::user_stacks::UserStacks;
use crate::binaries::{Binary, BinaryId};
use crate::events::{Branch, Comm, Event, EventData, KernelCode, Payload, Sample};
use crate::ids::{Pid, RuntimeAddress, Tid};
use crate::lock;
use crate::processes::labels::{Placement, Placements};
use crate::processes::titles::Titles;
use crate::processes::{Location, Processes};
use crate::runtimes::{FrameNamers, NamedFrame};
use crate::sys::Monotonic;

/// So many old processes are read after each batch, which spreads the cost over the first seconds.
const READ_AT_ONCE: usize = 64;
const PREPARED_AT_START: usize = 16;
const SWEEP: Duration = Duration::from_secs(1);
/// A process whose exit was missed is found by one sweep in this many.
const SWEEPS_PER_THOROUGH: u32 = 60;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    pub process: Comm,
    pub cgroup_id: u64,
    /// The name of a container can become known after its first samples.
    pub has_container_name: bool,
}

pub struct Walked {
    pub time: Monotonic,
    pub payload: Payload,
    pub thread: Thread,
    /// The positions of the frames in the batch's `locations`.
    pub stack: Range<usize>,
    pub outcome: Outcome,
    /// The two ends of each follow the stack in `locations`.
    pub branches: Vec<Branch>,
}

#[derive(Default)]
pub struct WalkedBatch {
    pub samples: Vec<Walked>,
    pub locations: Vec<Location>,
    pub binaries: FxHashMap<BinaryId, Arc<Binary>>,
    /// The unit and container of each cgroup, by its id.
    pub placements: FxHashMap<u64, Arc<Placement>>,
    /// It is empty unless titles are collected.
    pub titles: FxHashMap<(Pid, Comm), Text>,
    pub kernel_code: Vec<KernelCode>,
    pub named: Vec<NamedFrame>,
    pub range: Range<Monotonic>,
    pub period_ns: u64,
    pub lost: Losses,
    pub walks_in_kernel: u64,
    pub walks_in_agent: u64,
    pub kernel_table_bytes: u64,
}

impl WalkedBatch {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&*self.samples)
            + size_of_val(&*self.locations)
            + size_of_val(&*self.named)
    }

    pub fn drop_samples(&mut self) {
        self.samples.iter().for_each(|sample| {
            add_loss(
                &mut self.lost,
                &sample.payload.kind().loss_key(QUEUE_FULL),
                sample.payload.count(),
            )
        });
        (self.samples, self.locations, self.named, self.binaries, self.placements) =
            Default::default();
    }
}

pub struct Walker {
    processes: Processes,
    pub placements: Placements,
    user_stacks: UserStacks,
    batch: WalkedBatch,
    swept: Monotonic,
    sweeps: u32,
    /// Processes that are older than the pipeline, and have not been read yet.
    pub unread: Vec<Pid>,
    pub titles: Option<Titles>,
}

impl Walker {
    pub fn new(processes: Processes, user_stacks: UserStacks) -> Self {
        Self {
            processes,
            user_stacks,
            placements: Placements::default(),
            batch: WalkedBatch::default(),
            swept: Monotonic(0),
            sweeps: 0,
            unread: Vec::new(),
            titles: None,
        }
    }

    /// Call this before sampling starts. With many processes it would delay that, and so does nothing.
    pub fn prepare_runtimes(&mut self) {
        if self.unread.len() > PREPARED_AT_START {
            return;
        }
        for pid in self.unread.clone() {
            self.processes.learn(pid);
            self.withdraw_outdated();
            if let Some(process) = self.processes.get(pid) {
                self.user_stacks.prepare(pid, process);
            }
        }
        // The kernel does not report new mappings yet, so each process is read again at its first sample.
        self.processes.events_were_lost();
    }

    pub fn feed(&mut self, mut input: DrainedBatch) {
        self.user_stacks.take_due_for_retry().into_iter().for_each(|pid| self.processes.renew(pid));
        self.withdraw_outdated();
        self.batch.period_ns = input.period_ns;
        // Files are opened in order, so waiting for the last one first spares a sleep for each.
        input.events.iter_mut().rev().any(|event| match &mut event.data {
            EventData::Map { region, .. } => region.wait_for_file(),
            _ => false,
        });
        self.batch.samples.reserve(input.events.len());
        self.batch.locations.reserve(input.events.iter().map(Event::frames).sum());
        input.events.into_iter().for_each(|event| self.apply(event));
        let some = self.unread.split_off(self.unread.len().saturating_sub(READ_AT_ONCE));
        some.into_iter().for_each(|pid| self.processes.learn(pid));
        input
            .lost
            .iter()
            .for_each(|(reason, count)| add_loss(&mut self.batch.lost, reason, *count));
        let start =
            if self.batch.range.is_empty() { input.range.start } else { self.batch.range.start };
        self.batch.range = start..input.range.end;
        if input.range.end.since(self.swept) >= SWEEP {
            (self.swept, self.sweeps) = (input.range.end, self.sweeps + 1);
            self.processes.sweep(input.range.end, self.sweeps.is_multiple_of(SWEEPS_PER_THOROUGH));
            self.withdraw_outdated();
        }
    }

    /// How much time the batch in hand covers.
    pub fn pending(&self) -> Duration {
        self.batch.range.end.since(self.batch.range.start)
    }

    pub fn in_hand(&self) -> &WalkedBatch {
        &self.batch
    }

    pub fn into_frame_namers(self) -> FrameNamers {
        self.user_stacks.runtimes
    }

    pub fn is_empty(&self) -> bool {
        self.batch.range.end == Monotonic(0)
    }

    pub fn take(&mut self) -> WalkedBatch {
        let kernel_table_bytes = self
            .user_stacks
            .publisher
            .as_ref()
            .map_or(0, |publisher| lock(publisher).table_bytes());
        WalkedBatch {
            binaries: self.user_stacks.end_batch(),
            kernel_table_bytes,
            named: self.user_stacks.runtimes.names.take(),
            ..std::mem::take(&mut self.batch)
        }
    }

    fn apply(&mut self, Event { time, data }: Event) {
        match data {
            EventData::Sample(sample) => self.sample(time, &sample),
            EventData::Map { pid, region } => self.processes.map(pid, region.wait()),
            EventData::Exec { pid, name } => {
                self.user_stacks.runtimes.readers.forget(pid);
                self.processes.exec(pid, name)
            }
            EventData::Rename { pid, name } => self.processes.rename(pid, name),
            EventData::Fork { pid, parent, parent_tid } => {
                self.processes.fork(pid, parent, parent_tid)
            }
            EventData::Exit { pid } => self.processes.exit(pid),
            EventData::KernelCode(code) => self.batch.kernel_code.push(code),
            EventData::Gap => self.processes.events_were_lost(),
        }
        self.withdraw_outdated();
    }

    fn withdraw_outdated(&mut self) {
        let outdated = Vec::from_iter(self.processes.take_outdated());
        for pid in outdated {
            if self.processes.get(pid).is_none() {
                self.user_stacks.forget_process(pid);
            }
            if let Some(publisher) = &self.user_stacks.publisher {
                lock(publisher).withdraw(pid);
            }
        }
    }

    fn sample(&mut self, time: Monotonic, sample: &Sample) {
        let Sample { payload, pid, tid, comm, cgroup_id, .. } = *sample;
        let batch = &mut self.batch;
        let first = batch.locations.len();
        let callers = sample.kernel_stack.iter().enumerate();
        batch.locations.extend(callers.map(|(depth, address)| Location::Kernel {
            address: RuntimeAddress(address.0.wrapping_sub(u64::from(depth > 0))),
        }));
        let (process, outcome) = match &sample.user_stack {
            Some(stack) => {
                *if stack.rest.is_some() {
                    &mut batch.walks_in_agent
                } else {
                    &mut batch.walks_in_kernel
                } += u64::from(!payload.is_evidence());
                let process = self.processes.running(pid, tid, stack.image);
                (
                    Some(process),
                    self.user_stacks.walk(time, sample, stack, process, &mut batch.locations),
                )
            }
            None => (self.processes.get(pid), Outcome::NoUserStack),
        };
        let stack = first..batch.locations.len();
        let ends = sample.branches.iter().flat_map(|branch| [branch.from, branch.to]);
        ends.for_each(|address| {
            self.user_stacks.locate(time, sample, process, address, &mut batch.locations)
        });
        // A sample that perf takes by itself has no name.
        let comm = process.filter(|_| comm == Comm::default()).map_or(comm, |process| process.name);
        let process =
            process.filter(|_| pid.first_thread() != tid).map_or(comm, |process| process.name);
        let placement =
            batch.placements.entry(cgroup_id).or_insert_with(|| self.placements.of(cgroup_id, pid));
        let has_container_name = !placement.names.container.is_empty();
        if let Some((titles, stack)) = self.titles.as_mut().zip(sample.user_stack.as_ref()) {
            batch
                .titles
                .entry((pid, process))
                .or_insert_with(|| titles.of(pid, process, stack.image.start_time_ns));
        }
        let thread = Thread { pid, tid, comm, process, cgroup_id, has_container_name };
        batch.samples.push(Walked {
            time,
            payload,
            thread,
            stack,
            outcome,
            branches: sample.branches.clone(),
        });
    }
}
