//! Follows processes through fork, exec and exit.

use std::collections::BinaryHeap;

use profiler_common::process::Image;
use rustc_hash::{FxHashMap, FxHashSet};

use super::AddressSpace;
use super::host::Host;
use super::maps::fills_huge_pages;
use crate::binaries::BinaryId;
use crate::budget::Budget;
use crate::events::{Comm, Region};
use crate::ids::{Pid, Tid};
use crate::sys::Monotonic;

/// Twice the kernel's default limit. Past it, most entries must be of code that is long unmapped.
const MAX_MAPPINGS: usize = 128 << 10;
/// A child would copy all of these as soon as it mapped anything.
const MAX_INHERITED: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub name: Comm,
    pub space: AddressSpace,
    /// Unique among all processes, and new whenever an address changes its meaning.
    pub version: u64,
    /// Events do not carry it, so it is learnt from the first sample.
    image: Option<Image>,
    /// When `space` was read from `/proc`, this ties it to one program.
    pub start_stack: Option<u64>,
    /// The first file that it mapped, which is the program itself.
    program: Option<BinaryId>,
    missed_events: bool,
    life: Life,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Life {
    #[default]
    Running,
    FirstThreadExited,
    GoneBy(Monotonic),
}

impl Process {
    /// Whether the region is a copy of the program's own code, which it has put in place of that.
    fn has_moved_its_code_to(&self, region: &Region) -> bool {
        let is_program = |old: &Region| {
            old.addresses.end >= region.addresses.end
                && old.binary.as_ref().is_some_and(|binary| Some(binary.id) == self.program)
        };
        region.binary.is_none()
            && fills_huge_pages(&region.addresses)
            && self.space.find(region.addresses.start).is_some_and(|old| is_program(&old.region))
    }

    fn may_be(&self, image: &Image) -> bool {
        self.image.is_none_or(|known| known == *image)
            && self.start_stack.is_none_or(|known| starts_at(image, known))
    }
}

/// Samples that perf takes by itself say nothing of their image.
fn starts_at(image: &Image, start_stack: u64) -> bool {
    [start_stack, 0].contains(&image.start_stack)
}

pub struct Processes {
    host: Box<dyn Host>,
    by_pid: FxHashMap<Pid, Process>,
    last_version: u64,
    /// Pids whose mappings in the kernel are no longer right.
    outdated: Vec<Pid>,
    /// Pids whose `life` may not be [`Life::Running`].
    ending: FxHashSet<Pid>,
    mappings: usize,
    /// Over all processes. Past it, the largest are forgotten, and read again if they are sampled.
    max_mappings: usize,
}

impl Processes {
    pub fn new(host: Box<dyn Host>, budget: Budget) -> Self {
        Self {
            host,
            by_pid: FxHashMap::default(),
            last_version: 0,
            outdated: Vec::new(),
            ending: FxHashSet::default(),
            mappings: 0,
            max_mappings: budget.mappings(),
        }
    }

    pub fn take_outdated(&mut self) -> impl Iterator<Item = Pid> {
        self.outdated.drain(..)
    }

    fn begin(&mut self, pid: Pid, process: Process) {
        self.forget(pid);
        self.last_version += 1;
        self.mappings += process.space.count();
        self.by_pid.insert(pid, Process { version: self.last_version, ..process });
    }

    pub fn exec(&mut self, pid: Pid, name: Comm) {
        self.begin(pid, Process { name, ..Process::default() });
    }

    pub fn fork(&mut self, pid: Pid, parent: Pid, parent_tid: Tid) {
        // The child may be gone before it can be read, and a parent tends to fork again.
        if self.by_pid.get(&parent).is_none_or(|parent| parent.missed_events) {
            self.read(parent, parent_tid, None);
        }
        match self.by_pid.get(&parent).filter(|parent| parent.space.count() <= MAX_INHERITED) {
            Some(parent) => {
                self.begin(pid, Process { image: None, life: Life::Running, ..parent.clone() })
            }
            None => self.forget(pid),
        }
    }

    pub fn rename(&mut self, pid: Pid, name: Comm) {
        self.by_pid.entry(pid).and_modify(|process| process.name = name);
    }

    pub fn exit(&mut self, pid: Pid) {
        self.by_pid.entry(pid).and_modify(|process| process.life = Life::FirstThreadExited);
        self.ending.insert(pid);
    }

    pub fn map(&mut self, pid: Pid, region: Region) {
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        if process.has_moved_its_code_to(&region) {
            return;
        }
        process.program = process.program.or(region.binary.as_ref().map(|binary| binary.id));
        self.mappings -= process.space.count();
        if process.space.insert(process.space.with_room_to_grow(region), self.last_version + 1) {
            self.last_version += 1;
            process.version = self.last_version;
            self.outdated.push(pid);
        }
        self.mappings += process.space.count();
        if process.space.count() > MAX_MAPPINGS {
            self.forget(pid);
        }
    }

    /// Gives the process a new version, so that the kernel drops the rules that it has cached for it.
    pub fn renew(&mut self, pid: Pid) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            self.last_version += 1;
            process.version = self.last_version;
            self.outdated.push(pid);
        }
    }

    pub fn events_were_lost(&mut self) {
        self.by_pid.values_mut().for_each(|process| process.missed_events = true);
    }

    fn forget(&mut self, pid: Pid) {
        if let Some(process) = self.by_pid.remove(&pid) {
            self.mappings -= process.space.count();
            self.outdated.push(pid);
        }
    }

    /// Reads a process that is older than the pipeline. Its first sample may be taken just before it
    /// ends, as at the end of a long wait, and it would be too late by then.
    pub fn learn(&mut self, pid: Pid) {
        if !self.by_pid.contains_key(&pid) {
            self.read(pid, pid.first_thread(), None);
        }
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    /// The process that a sample is of. If its mappings cannot be known, it has none.
    pub fn running(&mut self, pid: Pid, tid: Tid, image: Image) -> &Process {
        if self.by_pid.get(&pid).is_none_or(|known| known.missed_events || !known.may_be(&image)) {
            self.read(pid, tid, Some(image));
        }
        let process = self.by_pid.entry(pid).or_default();
        process.image = Some(image);
        process
    }

    /// Events that are older than the snapshot may still follow. They bring it up to date again.
    fn read(&mut self, pid: Pid, tid: Tid, image: Option<Image>) {
        let snapshot = self.host.snapshot(pid, tid);
        let snapshot =
            snapshot.filter(|found| image.is_none_or(|image| starts_at(&image, found.start_stack)));
        let continues = self.by_pid.get(&pid).is_some_and(|known| match (&image, &snapshot) {
            (Some(image), _) => {
                known.may_be(image) && (known.image.is_some() || known.start_stack.is_some())
            }
            (None, Some(found)) => {
                known.image.map(|image| image.start_stack).or(known.start_stack)
                    == Some(found.start_stack)
            }
            (None, None) => true,
        });
        if !continues && (image.is_some() || snapshot.is_some()) {
            self.begin(pid, Process::default());
        }
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        process.missed_events = false;
        let Some(snapshot) = snapshot else { return };
        (process.name, process.start_stack) = (snapshot.name, Some(snapshot.start_stack));
        // Half the limit, so that a snapshot alone never reaches it.
        for region in snapshot.regions.into_iter().take(MAX_MAPPINGS / 2) {
            self.map(pid, region);
        }
    }

    /// Forgets processes that are gone, once no event of theirs can follow. Only those that are
    /// known to be ending are looked at, unless `thorough`.
    pub fn sweep(&mut self, watermark: Monotonic, thorough: bool) {
        if self.mappings > self.max_mappings {
            let mut sizes = BinaryHeap::from_iter(
                self.by_pid.iter().map(|(pid, process)| (process.space.count(), *pid)),
            );
            while self.mappings > self.max_mappings
                && let Some((_, pid)) = sizes.pop()
            {
                self.forget(pid);
            }
        }
        let mut suspects = std::mem::take(&mut self.ending);
        if thorough {
            suspects.extend(self.by_pid.keys());
        }
        for pid in suspects {
            let Some(process) = self.by_pid.get_mut(&pid) else { continue };
            match process.life {
                Life::GoneBy(time) if time < watermark => {
                    self.forget(pid);
                    continue;
                }
                Life::GoneBy(_) => {}
                _ if self.host.is_alive(pid) => {}
                _ => process.life = Life::GoneBy(self.host.now()),
            }
            self.ending.extend((process.life != Life::Running).then_some(pid));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processes::host::Snapshot;

    /// Every pid maps 0x9000, in a program whose stack starts at 1. None is alive.
    struct Uniform;

    impl Host for Uniform {
        fn snapshot(&self, _: Pid, _: Tid) -> Option<Snapshot> {
            Some(Snapshot {
                name: Comm::new(b"old"),
                start_stack: 1,
                regions: vec![region(0x9000)],
            })
        }

        fn is_alive(&self, _: Pid) -> bool {
            false
        }
    }

    fn region(start: u64) -> Region {
        Region {
            addresses: crate::ids::address_range(start, start + 0x1000),
            file_offset: Default::default(),
            binary: None,
        }
    }

    fn mapped(processes: &mut Processes, pid: u32, start_stack: u64) -> Vec<u64> {
        let process = processes.running(
            Pid(pid),
            Tid(pid),
            Image { start_time_ns: 0, exec_count: 0, start_stack },
        );
        process.space.iter().map(|mapping| mapping.region.addresses.start.0).collect()
    }

    #[test]
    fn a_child_keeps_what_its_parent_had_at_the_fork() {
        let mut processes = Processes::new(Box::new(Uniform), Budget::DEFAULT);
        processes.fork(Pid(2), Pid(1), Tid(1));
        processes.exec(Pid(1), Comm::default());
        processes.map(Pid(1), region(0x1000));
        assert_eq!(mapped(&mut processes, 1, 7), [0x1000]);
        assert_eq!(mapped(&mut processes, 2, 1), [0x9000]);
    }

    #[test]
    fn proc_is_not_believed_about_a_program_that_has_been_replaced() {
        assert_eq!(mapped(&mut Processes::new(Box::new(Uniform), Budget::DEFAULT), 1, 7), [0; 0]);
    }

    #[test]
    fn lost_events_are_made_up_for_from_proc() {
        let mut processes = Processes::new(Box::new(Uniform), Budget::DEFAULT);
        processes.exec(Pid(1), Comm::default());
        assert_eq!(mapped(&mut processes, 1, 1), [0; 0]);
        processes.events_were_lost();
        assert_eq!(mapped(&mut processes, 1, 1), [0x9000]);
    }

    #[test]
    fn past_the_budget_the_largest_are_forgotten_and_read_again() {
        let mut processes =
            Processes { max_mappings: 4, ..Processes::new(Box::new(Uniform), Budget::DEFAULT) };
        for (pid, count) in [(1, 2), (2, 3), (1, 2)] {
            processes.exec(Pid(pid), Comm::default());
            (1..=count).for_each(|page| processes.map(Pid(pid), region(page << 12)));
        }
        processes.sweep(Monotonic(0), false);
        assert_eq!(mapped(&mut processes, 1, 1), [0x1000, 0x2000]);
        assert_eq!(mapped(&mut processes, 2, 1), [0x9000]);
        assert_eq!(processes.mappings, 3);
    }

    #[test]
    fn a_dead_process_is_kept_until_its_last_events_have_passed() {
        let mut processes = Processes::new(Box::new(Uniform), Budget::DEFAULT);
        processes.exec(Pid(1), Comm::default());
        processes.exit(Pid(1));
        processes.sweep(Monotonic(0), false);
        processes.sweep(Monotonic(0), false);
        assert!(processes.get(Pid(1)).is_some());
        processes.sweep(Monotonic(u64::MAX), false);
        assert!(processes.get(Pid(1)).is_none());
        assert!(processes.take_outdated().eq([Pid(1)]));
    }
}
