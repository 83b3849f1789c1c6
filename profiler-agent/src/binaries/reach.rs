//! Finds the very file that a process has mapped, whatever its path has come to mean.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::file_access;
use super::handle::{Attributes, Handle, open_path};
use crate::blocking::{Resource, touch};
use crate::ids::{Pid, RuntimeAddress, Tid};

/// A mapping through which a file can be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub pid: Pid,
    /// A thread that was alive. Once the first thread has exited, `/proc/PID` shows no mappings.
    pub tid: Tid,
    pub addresses: Range<RuntimeAddress>,
}

/// A process's root directory. It can still be searched after the process has gone.
#[derive(Debug)]
pub struct Root {
    directory: File,
    mount: u64,
}

impl Root {
    /// On a network file system this can block, so a stage calls it through [`crate::blocking`].
    pub fn of(tid: Tid) -> Option<Self> {
        Self::at(format!("/proc/{tid}/root").as_ref())
    }

    pub fn at(directory: &Path) -> Option<Self> {
        let directory = open_path(directory)?;
        Some(Self { mount: Attributes::cached(&directory)?.mount, directory })
    }

    /// The agent's own.
    pub fn own() -> Option<&'static Self> {
        static OWN: LazyLock<Option<Root>> = LazyLock::new(|| Root::at("/".as_ref()));
        OWN.as_ref()
    }

    /// Whether it is the agent's own root, in the agent's own mount namespace.
    pub fn is_own(&self) -> bool {
        let place =
            |root: &Self| Some((root.mount, Attributes::cached(&root.directory)?.identity.inode));
        Self::own().is_some_and(|own| place(own) == place(self))
    }

    /// Neither the path nor any link in it can lead outside.
    pub fn file(&self, path: &Path) -> Option<Handle> {
        file_access::look_up(&self.directory, self.mount, path, true)
    }

    /// The same, but the file itself must not be a symbolic link.
    pub fn file_but_no_link(&self, path: &Path) -> Option<Handle> {
        file_access::look_up(&self.directory, self.mount, path, false)
    }
}

/// What the kernel said about a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: PathBuf,
    pub device: u64,
    pub inode: u64,
}

impl MappedFile {
    pub fn is_anonymous(&self) -> bool {
        self.inode == 0 || self.path.as_os_str() == "/anon_hugepage (deleted)"
    }

    pub(super) fn file_system(&self) -> Resource {
        Resource::FileSystem { device: self.device, path: self.path.clone() }
    }

    /// An inode that is held cannot be reused, so where the kernel's numbers are those of `stat`
    /// they prove that the handle is of this file.
    pub(super) fn has_numbers_of(&self, handle: &Handle) -> bool {
        let identity = &handle.attributes.identity;
        (identity.device, identity.inode) == (self.device, self.inode)
    }

    /// Returns `held`, or a new handle of the same inode if the file has changed since.
    pub(super) fn as_it_is_now(&self, held: Arc<Handle>) -> Option<Arc<Handle>> {
        let (was, now) = (
            &held.attributes,
            touch(self.file_system()).and_then(|()| Attributes::cached(&*held))?,
        );
        if (now.changed, now.identity.size) == (was.changed, was.identity.size) {
            return Some(held);
        }
        Handle::new(held.as_fd().try_clone_to_owned().ok()?.into(), now).map(Arc::new)
    }
}

/// It runs as a job of a [`crate::blocking::Pool`].
pub(super) fn mapped_file(origin: &Origin, described: &MappedFile) -> Option<Handle> {
    let Range { start: RuntimeAddress(start), end: RuntimeAddress(end) } = origin.addresses;
    let same_inode = |handle: &Handle| handle.attributes.identity.inode == described.inode;
    // The range may have been mapped anew since. An overlay may renumber inodes, and then the path
    // has to vouch for the file.
    let by_link = |link: String| {
        let file = touch(Resource::Process(origin.pid)).and_then(|()| open_path(link))?;
        let handle = touch(described.file_system()).and_then(|()| Handle::of(file))?;
        (same_inode(&handle) || handle.path() == described.path).then_some(handle)
    };
    let by_mapping = |id| by_link(format!("/proc/{id}/map_files/{start:x}-{end:x}"));
    let by_path = || {
        let root = touch(Resource::Process(origin.pid)).and_then(|()| Root::of(origin.tid))?;
        touch(described.file_system()).and_then(|()| root.file(&described.path)).filter(same_inode)
    };
    // For a process that has already gone.
    let on_host = || {
        let handle =
            touch(described.file_system()).and_then(|()| Root::own()?.file(&described.path))?;
        (same_inode(&handle) && handle.attributes.identity.device == described.device)
            .then_some(handle)
    };
    by_mapping(origin.tid)
        .or_else(|| by_mapping(origin.pid.first_thread()))
        .or_else(|| by_link(format!("/proc/{}/exe", origin.tid)))
        .or_else(by_path)
        .or_else(on_host)
}

/// The kernel marks the path of a mapped file that has been deleted.
pub fn former_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).as_ref()
}
