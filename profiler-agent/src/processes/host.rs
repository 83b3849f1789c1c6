//! What `/proc` says about a process. It is asked about those that are older than the agent, and
//! again after events were lost.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use super::maps;
use crate::binaries::reach::Root;
use crate::binaries::{Binaries, Origin};
use crate::blocking;
use crate::events::{Comm, MappedRegion, Region};
use crate::ids::{Pid, Tid, address_range};
use crate::sys::Monotonic;

pub struct Snapshot {
    pub name: Comm,
    /// It differs from a sample's if the pid has come to run another program.
    pub start_stack: u64,
    pub regions: Vec<Region>,
}

/// A replay of events has no `/proc`, and supplies its own.
pub trait Host: Send {
    fn snapshot(&self, pid: Pid, tid: Tid) -> Option<Snapshot>;
    fn is_alive(&self, pid: Pid) -> bool;
    /// No event of a process that is not alive is later than this.
    fn now(&self) -> Monotonic {
        Monotonic::now()
    }
}

pub struct Proc(pub Arc<Binaries>);

impl Host for Proc {
    fn snapshot(&self, pid: Pid, tid: Tid) -> Option<Snapshot> {
        let binaries = Arc::clone(&self.0);
        let (name, start_stack, regions) = blocking::inspect(pid, move || {
            // The thread may have ended since, and the first one before it.
            let others = std::iter::once(pid)
                .flat_map(|pid| ids_in(format!("/proc/{pid}/task")).map(Tid).take(4));
            std::iter::once(tid).chain(others).find_map(|tid| read_process(&binaries, pid, tid))
        })?;
        Some(Snapshot {
            name,
            start_stack,
            regions: regions.into_iter().map(MappedRegion::wait).collect(),
        })
    }

    fn is_alive(&self, pid: Pid) -> bool {
        exists(pid)
    }
}

fn read_process(
    binaries: &Arc<Binaries>,
    pid: Pid,
    tid: Tid,
) -> Option<(Comm, u64, Vec<MappedRegion>)> {
    let start_stack: u64 = stat_field(tid, START_STACK).filter(|address| *address != 0)?;
    let program = address_range(stat_field(tid, START_CODE)?, stat_field(tid, END_CODE)?);
    let lines = BufReader::new(File::open(format!("/proc/{tid}/maps")).ok()?).split(b'\n');
    let regions = maps::executable(lines.map_while(Result::ok), &program).map(|entry| {
        MappedRegion::open(
            binaries,
            Origin { pid, tid, addresses: entry.addresses },
            entry.file_offset,
            entry.file,
            None,
        )
    });
    let regions = regions.collect();
    let name = name(pid)?;
    // An exec in between would have mixed two programs.
    (stat_field(tid, START_STACK) == Some(start_stack)).then_some((name, start_stack, regions))
}

/// Fields of `/proc/PID/stat`, numbered as in proc(5).
const STATE: usize = 3;
const PARENT: usize = 4;
const START_CODE: usize = 26;
const END_CODE: usize = 27;
const START_STACK: usize = 28;

fn stat_field<T: std::str::FromStr>(id: Tid, number: usize) -> Option<T> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The second field is the name, which may hold anything.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}

pub fn exists(pid: Pid) -> bool {
    // No signal is sent. Numbers that are not positive would mean groups of processes.
    let pid = i32::try_from(pid.0).ok().filter(|pid| *pid > 0).map(nix::unistd::Pid::from_raw);
    pid.is_some_and(|pid| nix::sys::signal::kill(pid, None) != Err(nix::errno::Errno::ESRCH))
}

/// Unlike [`exists`], this is false for a process that only waits to be reaped.
pub fn is_running(pid: Pid) -> bool {
    ids_in(format!("/proc/{pid}/task")).any(|tid| tid != pid.0)
        || stat_field::<char>(pid.first_thread(), STATE).is_some_and(|state| state != 'Z')
}

/// The process that a thread belongs to.
pub fn process_of(tid: Tid) -> Option<Pid> {
    status_numbers(tid, "Tgid:")?.first().copied().map(Pid)
}

/// How a process sees itself.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// The pid that the process has in its own PID namespace.
    pub inner_pid: u32,
    /// The owner of the files that it makes.
    pub uid: u32,
    /// Whether it has the agent's view of the file system.
    pub shares_root: bool,
}

pub fn identity(tid: Tid) -> Option<Identity> {
    Some(Identity {
        inner_pid: *status_numbers(tid, "NStgid:")?.last()?,
        uid: *status_numbers(tid, "Uid:")?.last()?,
        shares_root: Root::of(tid)?.is_own(),
    })
}

fn status_numbers(tid: Tid, key: &str) -> Option<Vec<u32>> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix(key))?
        .split_whitespace()
        .map(|number| number.parse().ok())
        .collect()
}

/// The numbered entries of a directory such as `/proc`.
fn ids_in(directory: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn name(pid: Pid) -> Option<Comm> {
    Some(Comm::new(fs::read(format!("/proc/{pid}/comm")).ok()?.strip_suffix(b"\n")?))
}

/// Each thread that has not ended, with its name.
pub fn threads(pid: Pid) -> impl Iterator<Item = (Tid, String)> {
    ids_in(format!("/proc/{pid}/task")).filter_map(move |tid| {
        let comm = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
        Some((Tid(tid), String::from_utf8_lossy(comm.strip_suffix(b"\n")?).into_owned()))
    })
}

/// How often the thread has left a CPU. `None` while it runs or is runnable.
pub fn switches_while_blocked(tid: Tid) -> Option<u32> {
    let stat = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    stat.rsplit(|byte| *byte == b')').next().filter(|rest| !rest.starts_with(b" R"))?;
    let count = |key| status_numbers(tid, key)?.pop();
    Some(count("voluntary_ctxt_switches:")?.wrapping_add(count("nonvoluntary_ctxt_switches:")?))
}

pub fn all_processes() -> impl Iterator<Item = Pid> {
    ids_in("/proc").map(Pid)
}

pub fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children = rustc_hash::FxHashMap::<Pid, Vec<Pid>>::default();
    for pid in all_processes() {
        children
            .entry(Pid(stat_field(pid.first_thread(), PARENT).unwrap_or(0)))
            .or_default()
            .push(pid);
    }
    let (mut found, mut next) = (Vec::new(), roots.to_vec());
    while let Some(parent) = next.pop() {
        let its_children = children.remove(&parent).unwrap_or_default();
        found.extend(&its_children);
        next.extend(its_children);
    }
    found
}
