//! The file systems, paths and processes that do not answer right now.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::{health, lock};

/// Each holds a thread, and some a child process too.
const MAX_HANGS: usize = 64;

/// What a call can wait for without end.
#[derive(Clone, Debug)]
pub enum Resource {
    /// The path is that of the file which was asked for. Any other on the device hangs with it.
    FileSystem {
        device: u64,
        path: PathBuf,
    },
    /// Looking up a path can cross any number of mounts, so no file system takes the blame.
    Path {
        root_mount: u64,
        path: PathBuf,
    },
    Process(crate::ids::Pid),
}

impl Resource {
    fn key(&self) -> String {
        match self {
            Self::FileSystem { device, .. } => format!("hung device {device}"),
            Self::Path { root_mount, path } => format!("hung path {root_mount} {path:?}"),
            Self::Process(pid) => format!("hung process {pid}"),
        }
    }

    fn problem(&self) -> String {
        match self {
            Self::FileSystem { path, .. } => format!(
                "the file system of {} does not answer, so its files have no names or unwind tables; check that mount and its server",
                path.display()
            ),
            Self::Path { path, .. } => format!(
                "a file system on the way to {} does not answer, so that file is not read; check its mount and server",
                path.display()
            ),
            Self::Process(pid) => format!(
                "the memory of process {pid} cannot be read without waiting, so its new frames have no names; see /proc/{pid}/stack for what it waits for"
            ),
        }
    }

    pub fn is_hung(&self) -> bool {
        let hangs = lock(&HANGS);
        !hangs.is_empty() && hangs.contains(&self.key())
    }
}

/// The key of each [`Hang`].
static HANGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(super) fn count() -> usize {
    lock(&HANGS).len()
}

/// The resource counts as hung, and shows in the status, for as long as this lives.
pub struct Hang(String);

impl Hang {
    /// `None` if too much is hung already.
    pub fn begin(resource: &Resource) -> Option<Self> {
        let key = resource.key();
        let mut hangs = lock(&HANGS);
        (hangs.len() < MAX_HANGS).then(|| hangs.push(key.clone()))?;
        drop(hangs);
        health::report(key.clone(), &resource.problem(), None);
        Some(Self(key))
    }
}

impl Drop for Hang {
    fn drop(&mut self) {
        let mut hangs = lock(&HANGS);
        let own = hangs.iter().position(|key| *key == self.0);
        hangs.swap_remove(own.expect("each hang has an entry"));
        if !hangs.contains(&self.0) {
            health::resolve(&self.0);
        }
    }
}
