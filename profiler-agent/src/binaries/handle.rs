//! A regular file that is held by its path alone.

use std::fs::{File, OpenOptions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp};
use serde::{Deserialize, Serialize};

use crate::blocking::Resource;
use crate::sys::Monotonic;

/// Inode numbers are reused, and files are rewritten in place, so the times are part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// The time of the last write, since 1970.
    modified: Duration,
    created: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attributes {
    pub identity: Identity,
    /// The inode's change time. It alone tells of a rewrite that keeps the size and the mtime.
    pub changed: Duration,
    pub owner: u32,
    pub mount: u64,
    is_regular: bool,
}

impl Attributes {
    /// As the kernel has them cached. No server is asked.
    pub fn cached(file: impl AsFd) -> Option<Self> {
        Self::read(file, AtFlags::STATX_DONT_SYNC)
    }

    /// This waits for the file system's server, if it has one.
    pub(super) fn fresh(file: impl AsFd) -> Option<Self> {
        Self::read(file, AtFlags::empty())
    }

    fn read(file: impl AsFd, flags: AtFlags) -> Option<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let found = rustix::fs::statx(file, "", flags | AtFlags::EMPTY_PATH, wanted).ok()?;
        let time = |time: StatxTimestamp| {
            Duration::new(time.tv_sec.clamp(0, 1 << 40) as u64, time.tv_nsec)
        };
        Some(Self {
            identity: Identity {
                device: libc::makedev(found.stx_dev_major, found.stx_dev_minor),
                inode: found.stx_ino,
                size: found.stx_size,
                modified: time(found.stx_mtime),
                created: time(found.stx_btime),
            },
            changed: time(found.stx_ctime),
            owner: found.stx_uid,
            mount: found.stx_mnt_id,
            is_regular: FileType::from_raw_mode(found.stx_mode.into()).is_file(),
        })
    }

    /// A file with an mtime in the future has had that set by hand, or by a server with another clock.
    pub(super) fn was_rewritten_since(&self, time: Monotonic) -> bool {
        /// Local file systems stamp files with a clock that lags, and never with one that leads.
        const SLACK: Duration = Duration::from_millis(2);
        let mapped_for = Monotonic::now().since(time);
        (SystemTime::UNIX_EPOCH + self.identity.modified)
            .elapsed()
            .is_ok_and(|age| age + SLACK < mapped_for)
    }

    /// How long ago the file was last written.
    pub fn age(&self) -> Duration {
        (SystemTime::UNIX_EPOCH + self.identity.modified).elapsed().unwrap_or_default()
    }
}

/// Getting or closing one has no side effects, even on a device or a FIFO, and sends no request to
/// a FUSE server.
#[derive(Debug)]
pub struct Handle {
    file: File,
    pub attributes: Attributes,
}

impl Handle {
    pub(super) fn new(file: File, attributes: Attributes) -> Option<Self> {
        attributes.is_regular.then_some(Self { file, attributes })
    }

    pub fn of(file: File) -> Option<Self> {
        let attributes = Attributes::cached(&file)?;
        Self::new(file, attributes)
    }

    /// The lookup can block, so this is not for a path that a profiled process has chosen.
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        Self::of(open_path(path)?)
    }

    pub fn proc_path(&self) -> PathBuf {
        proc_path(&self.file)
    }

    /// Returns the path that the kernel has for the file now.
    pub fn path(&self) -> PathBuf {
        std::fs::read_link(self.proc_path()).unwrap_or_default()
    }

    pub(super) fn file_system(&self) -> Resource {
        Resource::FileSystem { device: self.attributes.identity.device, path: self.path() }
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

pub(super) fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(super) fn open_path(path: impl AsRef<Path>) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()
}
