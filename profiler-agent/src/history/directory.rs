//! The history's directory, and the lock that keeps a second agent out of it.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use anyhow::{Result, anyhow, bail};

pub fn create(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// In the file system's own blocks. 0 if that cannot be told.
pub fn free_space(path: &Path) -> u64 {
    nix::sys::statvfs::statvfs(path).map_or(0, |disk| disk.blocks_free())
}

/// The kernel frees the lock however the agent ends.
#[derive(Default)]
pub struct Lock(Option<File>);

impl Lock {
    /// Whether it is on the directory that the path names now.
    pub fn holds(&self, path: &Path) -> bool {
        let identity = |found: io::Result<Metadata>| found.ok().map(|is| (is.dev(), is.ino()));
        let locked = self.0.as_ref().and_then(|directory| identity(directory.metadata()));
        locked.is_some() && locked == identity(path.metadata())
    }

    /// Creates the directory and locks it. Returns `false` if the disk is too full even for that.
    /// `remedy` is for any other failure to create or open it.
    pub fn take(&mut self, path: &Path, remedy: &str) -> Result<bool> {
        self.0 = None;
        let shown = path.display();
        let failed = |error| anyhow!("cannot keep history in {shown}: {error}; {remedy}");
        let directory = match create(path).and_then(|()| File::open(path)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                return Ok(false);
            }
            opened => opened.map_err(failed)?,
        };
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another agent keeps its history in {shown}; stop it, or choose another directory with --data-dir"
            ),
            locked => locked.map_err(|error| failed(error.into()))?,
        }
        self.0 = Some(directory);
        Ok(true)
    }
}
