//! Reads how much memory the processes in scope have resident.
//!
//! A process grows only while it runs. So the large ones and those that were sampled are read each
//! round, and all others once a minute.

use std::fs;
use std::time::Duration;

use profiler_model::views::resident::READING_NS;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::{Comm, Event, EventData, Payload, Sample};
use crate::ids::Pid;
use crate::processes::host;
use crate::sys::{Monotonic, cgroup};

const ROUND: Duration = Duration::from_nanos(READING_NS);
const READ_ALL: Duration = Duration::from_mins(1);
/// Smaller processes are many, and explain no shortage of memory.
const MIN_BYTES: u64 = 4 << 20;
/// Of more processes than this, the largest are kept.
const MAX_PROCESSES: usize = 512;

#[derive(Default)]
pub struct ResidentMemory {
    /// The name and the cgroup of each process that the last round kept.
    large: FxHashMap<Pid, (Comm, u64)>,
    sampled: FxHashSet<Pid>,
    last_round: Option<Monotonic>,
    last_read_all: Option<Monotonic>,
}

/// The kernel takes no lock of the process for this file, so reading it cannot block.
fn resident_bytes(pid: Pid) -> Option<u64> {
    let pages: u64 =
        fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

fn name_and_cgroup(pid: Pid) -> Option<(Comm, u64)> {
    Some((host::name(pid)?, cgroup::id_of_process(pid).unwrap_or(0)))
}

impl ResidentMemory {
    pub fn was_sampled(&mut self, pid: Pid) {
        self.sampled.insert(pid);
    }

    /// Returns no readings unless a round is due. `in_scope` lists the processes.
    pub fn read(&mut self, now: Monotonic, in_scope: impl FnOnce() -> Vec<Pid>) -> Vec<Event> {
        if self.last_round.is_some_and(|last| now.since(last) < ROUND) {
            return Vec::new();
        }
        self.last_round = Some(now);
        if self.last_read_all.is_none_or(|last| now.since(last) >= READ_ALL) {
            (self.last_read_all, self.sampled) = (Some(now), in_scope().into_iter().collect());
            self.large.clear();
        }
        // One that has run may have called exec.
        self.large.retain(|pid, _| !self.sampled.contains(pid));
        let pids = self.sampled.drain().chain(self.large.keys().copied());
        let sizes = pids.filter_map(|pid| Some((resident_bytes(pid)?, pid)));
        let mut sizes = Vec::from_iter(sizes.filter(|(bytes, _)| *bytes >= MIN_BYTES));
        sizes.sort_unstable_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
        let known = std::mem::take(&mut self.large);
        let reading = |(bytes, pid): (u64, Pid)| {
            let (comm, cgroup_id) = known.get(&pid).copied().or_else(|| name_and_cgroup(pid))?;
            self.large.insert(pid, (comm, cgroup_id));
            let sample = Sample {
                payload: Payload::Resident { bytes },
                pid,
                tid: pid.first_thread(),
                comm,
                cgroup_id,
                kernel_stack: Vec::new(),
                user_stack: None,
                branches: Vec::new(),
            };
            Some(Event { time: now, data: EventData::Sample(sample.into()) })
        };
        sizes.into_iter().take(MAX_PROCESSES).filter_map(reading).collect()
    }
}
