//! What `/proc` says about a process. It is asked about those that are older than the agent, and
//! again after events were lost.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crate::binaries::reach::Described;
use crate::binaries::{Binaries, Origin};
use crate::events::{Comm, Region};
use crate::kernel::Monotonic;

pub struct Snapshot {
    pub name: Comm,
    /// It differs from a sample's if the pid has come to run another program.
    pub start_stack: u64,
    pub regions: Vec<Region>,
}

/// A replay of events has no `/proc`, and supplies its own.
pub trait Host: Send {
    fn snapshot(&self, pid: u32, tid: u32) -> Option<Snapshot>;
    fn is_alive(&self, pid: u32) -> bool;
    /// No event of a process that is not alive is later than this.
    fn now(&self) -> Monotonic {
        Monotonic::now()
    }
}

pub struct Proc(pub Arc<Binaries>);

impl Host for Proc {
    fn snapshot(&self, pid: u32, tid: u32) -> Option<Snapshot> {
        // The thread may have ended since, and the first one before it.
        let others =
            std::iter::once(pid).flat_map(|pid| ids_in(format!("/proc/{pid}/task")).take(4));
        std::iter::once(tid).chain(others).find_map(|tid| {
            let start_stack: u64 = stat_field(tid, START_STACK).filter(|address| *address != 0)?;
            let lines = BufReader::new(File::open(format!("/proc/{tid}/maps")).ok()?).split(b'\n');
            let regions = lines
                .map_while(Result::ok)
                .filter_map(|line| self.region(pid, tid, &line))
                .collect();
            let name = Comm::new(fs::read(format!("/proc/{pid}/comm")).ok()?.strip_suffix(b"\n")?);
            // An exec in between would have mixed two programs.
            (stat_field(tid, START_STACK) == Some(start_stack)).then_some(Snapshot {
                name,
                start_stack,
                regions,
            })
        })
    }

    fn is_alive(&self, pid: u32) -> bool {
        exists(pid)
    }
}

impl Proc {
    /// From a line like `1000-2000 r-xp 00001000 fe:00 42    /a path`, which need not be UTF-8.
    fn region(&self, pid: u32, tid: u32, line: &[u8]) -> Option<Region> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        text().filter(|permissions| permissions.contains('x'))?;
        let (offset, (major, minor), inode) =
            (hex(text()?)?, text()?.split_once(':')?, text()?.parse().ok()?);
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        let file = Described {
            path,
            device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode,
        };
        Some(Region::open(
            &self.0,
            Origin { pid, tid, addresses: hex(start)?..hex(end)? },
            offset,
            file,
        ))
    }
}

/// Fields of `/proc/PID/stat`, numbered as in proc(5).
const STATE: usize = 3;
const PARENT: usize = 4;
const START_STACK: usize = 28;

fn stat_field<T: std::str::FromStr>(id: u32, number: usize) -> Option<T> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The second field is the name, which may hold anything.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}

pub fn exists(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

/// Unlike [`exists`], this is false for a process that only waits to be reaped.
pub fn is_running(pid: u32) -> bool {
    ids_in(format!("/proc/{pid}/task")).any(|tid| tid != pid)
        || stat_field::<char>(pid, STATE).is_some_and(|state| state != 'Z')
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status_numbers(tid, "Tgid:")?.first().copied()
}

/// How a process sees itself.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// In its own PID namespace.
    pub inner_pid: u32,
    /// The owner of the files that it makes.
    pub uid: u32,
    /// Whether it has the agent's view of the file system.
    pub shares_root: bool,
}

pub fn identity(tid: u32) -> Option<Identity> {
    let inode = |path: String| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let view =
        |id: &str| Some([inode(format!("/proc/{id}/root"))?, inode(format!("/proc/{id}/ns/mnt"))?]);
    Some(Identity {
        inner_pid: *status_numbers(tid, "NStgid:")?.last()?,
        uid: *status_numbers(tid, "Uid:")?.last()?,
        shares_root: view(&tid.to_string())? == view("self")?,
    })
}

fn status_numbers(tid: u32, key: &str) -> Option<Vec<u32>> {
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
pub fn ids_in(directory: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn descendants(roots: &[u32]) -> Vec<u32> {
    let mut children = rustc_hash::FxHashMap::<u32, Vec<u32>>::default();
    for pid in ids_in("/proc") {
        children.entry(stat_field(pid, PARENT).unwrap_or(0)).or_default().push(pid);
    }
    let (mut found, mut next) = (Vec::new(), roots.to_vec());
    while let Some(parent) = next.pop() {
        let its_children = children.remove(&parent).unwrap_or_default();
        found.extend(&its_children);
        next.extend(its_children);
    }
    found
}
