//! Opens the very file that a process has mapped, whatever its path has come to mean.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

/// A mapping through which a file can be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub pid: u32,
    /// A thread that was alive. Once the first thread has exited, `/proc/PID` shows no mappings.
    pub tid: u32,
    pub addresses: Range<u64>,
}

/// Inode numbers are reused, and files are rewritten in place, so the times are part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u64,
    inode: u64,
    size: u64,
    times: [Option<SystemTime>; 2],
}

/// A regular file, held by path only. Getting one has no side effects, even on a device or a FIFO.
#[derive(Debug)]
pub struct Handle {
    file: File,
    pub metadata: Metadata,
}

impl Handle {
    pub fn of(file: File) -> Option<Self> {
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        Some(Self { file, metadata })
    }

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        Self::of(open_path(path)?)
    }

    pub fn identity(&self) -> Identity {
        let metadata = &self.metadata;
        let times = [metadata.modified().ok(), metadata.created().ok()];
        Identity { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), times }
    }

    /// It alone tells of a rewrite that keeps the size and the mtime.
    pub fn change_time(&self) -> [i64; 2] {
        change_time(&self.metadata)
    }

    /// An inode that is held cannot be reused, so where the kernel's numbers are those of `stat`
    /// they prove that it is this file.
    pub fn is_still(&self, described: &Described) -> bool {
        self.file.metadata().is_ok_and(|now| {
            (now.dev(), now.ino()) == (described.device, described.inode)
                && (change_time(&now), now.len()) == (self.change_time(), self.metadata.len())
        })
    }

    pub fn proc_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub fn open(&self) -> std::io::Result<File> {
        // Without this flag, a lease that the file's owner holds would stall the call.
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(self.proc_path())
    }
}

fn change_time(metadata: &Metadata) -> [i64; 2] {
    [metadata.ctime(), metadata.ctime_nsec()]
}

fn open_path(path: impl AsRef<Path>) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()
}

/// A process's root directory. It can still be searched after the process has gone.
#[derive(Debug)]
pub struct Root(File);

impl Root {
    pub fn of(tid: u32) -> Option<Self> {
        Self::at(format!("/proc/{tid}/root").as_ref())
    }

    pub fn at(directory: &Path) -> Option<Self> {
        open_path(directory).map(Self)
    }

    /// Neither the path nor any link in it can lead outside.
    pub fn file(&self, path: &Path) -> Option<Handle> {
        self.resolve(path, OFlag::empty())
    }

    /// The same, but the file itself must not be a symbolic link.
    pub fn file_but_no_link(&self, path: &Path) -> Option<Handle> {
        self.resolve(path, OFlag::O_NOFOLLOW)
    }

    fn resolve(&self, path: &Path, flags: OFlag) -> Option<Handle> {
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        let how = OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
        Handle::of(openat2(self.0.as_fd(), path, how).ok()?.into())
    }
}

/// What the kernel said about a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Described {
    pub path: PathBuf,
    pub device: u64,
    pub inode: u64,
}

pub fn mapped_file(origin: &Origin, described: &Described) -> Option<Handle> {
    let Range { start, end } = origin.addresses;
    let same_inode = |handle: &Handle| handle.metadata.ino() == described.inode;
    // The range may have been mapped anew since. An overlay may renumber inodes, and then the path
    // has to vouch for the file.
    let still_it = |handle: &Handle| {
        same_inode(handle)
            || fs::read_link(handle.proc_path()).is_ok_and(|path| path == described.path)
    };
    let by_mapping =
        |id| Handle::at(format!("/proc/{id}/map_files/{start:x}-{end:x}")).filter(still_it);
    let by_path = || Root::of(origin.tid)?.file(&described.path).filter(same_inode);
    // For a process that has already gone.
    let on_host = || {
        Handle::at(&described.path)
            .filter(|handle| same_inode(handle) && handle.metadata.dev() == described.device)
    };
    by_mapping(origin.tid).or_else(|| by_mapping(origin.pid)).or_else(by_path).or_else(on_host)
}

/// The kernel marks the path of a mapped file that has been deleted.
pub fn former_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).as_ref()
}
