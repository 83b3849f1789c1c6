//! Cgroup v2 paths and the ids by which BPF knows them.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use profiler_common::settings::CgroupFilter;

fn is_version_2(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

pub fn mount() -> Option<&'static Path> {
    ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
        .map(Path::new)
        .into_iter()
        .find(|path| is_version_2(path))
}

/// A cgroup that a user named.
#[derive(Clone, Debug)]
pub struct Cgroup {
    /// The path as `/proc/PID/cgroup` shows it.
    pub path: PathBuf,
    pub filter: CgroupFilter,
}

impl Cgroup {
    /// From its directory, or from its path below the mount.
    pub fn find(named: &Path) -> Result<Self> {
        let mount = mount().context("cgroup v2 is not mounted; mount it at /sys/fs/cgroup")?;
        let below = named.strip_prefix(mount).or(named.strip_prefix("/")).unwrap_or(named);
        let missing = || {
            format!(
                "there is no cgroup {}; name a directory under {}",
                named.display(),
                mount.display()
            )
        };
        let directory = mount.join(below).canonicalize().ok().with_context(missing)?;
        ensure!(directory.is_dir(), missing());
        let below = directory.strip_prefix(mount).ok().with_context(missing)?;
        // Only the true root has no type. BPF counts depth from there.
        ensure!(
            !mount.join("cgroup.type").exists(),
            "a cgroup cannot be chosen from inside a cgroup namespace; use the host's, or choose by pid"
        );
        let filter = CgroupFilter {
            id: directory.metadata()?.ino(),
            depth: below.components().count() as u64,
        };
        Ok(Self { path: Path::new("/").join(below), filter })
    }
}

/// The v2 cgroup that a process is in now.
pub fn of_process(pid: crate::ids::Pid) -> Option<PathBuf> {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("0::")).map(PathBuf::from)
}

/// `path` is as `/proc/PID/cgroup` shows it.
pub fn id_of(path: &Path) -> Option<u64> {
    Some(mount()?.join(path.strip_prefix("/").ok()?).metadata().ok()?.ino())
}

pub fn id_of_process(pid: crate::ids::Pid) -> Option<u64> {
    id_of(&of_process(pid)?)
}

/// A cgroup's id is also its file handle, so this works after its processes have gone.
pub fn of_id(id: u64) -> Option<PathBuf> {
    #[repr(C)]
    struct Handle {
        bytes: u32,
        kind: i32,
        id: u64,
    }
    const FILEID_KERNFS: i32 = 0xfe;
    let mount = mount()?;
    let directory = File::open(mount).ok()?;
    let handle = Handle { bytes: 8, kind: FILEID_KERNFS, id };
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: `Handle` is a `struct file_handle` followed by the 8 bytes that it announces.
    let fd = unsafe {
        libc::syscall(libc::SYS_open_by_handle_at, directory.as_raw_fd(), &handle, flags)
    };
    // SAFETY: a result that is not negative is a new descriptor.
    let opened = (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) })?;
    let path = fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd())).ok()?;
    Some(Path::new("/").join(path.strip_prefix(mount).ok()?))
}

/// The cgroup of a running systemd unit. `nginx` means `nginx.service`.
pub fn of_unit(unit: &str) -> Option<PathBuf> {
    let names = [unit.to_string(), format!("{unit}.service")];
    let mut slices = vec![mount()?.to_path_buf()];
    while let Some(slice) = slices.pop() {
        for path in fs::read_dir(slice).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if names.iter().any(|name| path.ends_with(name)) && path.is_dir() {
                return Some(path);
            }
            slices.extend(
                Some(path).filter(|path| path.extension().is_some_and(|kind| kind == "slice")),
            );
        }
    }
    None
}
