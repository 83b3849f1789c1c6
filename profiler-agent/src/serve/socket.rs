//! The Unix socket, which only its owner and one group can open.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Group;

use crate::config::DEFAULT_GROUP;

/// The socket's file is removed when this is dropped.
pub struct Socket {
    pub listener: UnixListener,
    path: PathBuf,
    /// Held for as long as the agent runs. The kernel frees it however the agent ends.
    _lock: File,
}

impl Socket {
    /// Call this before any thread starts, since it changes the umask for a moment.
    pub fn bind(path: &Path, group: &str) -> Result<Self> {
        let shown = path.display();
        let failed = |error| {
            anyhow!(
                "cannot create the socket {shown}: {error}; run with sudo, or choose another with --socket"
            )
        };
        if let Some(directory) = path.parent() {
            fs::DirBuilder::new().recursive(true).mode(0o755).create(directory).map_err(failed)?;
        }
        let mut lock = OpenOptions::new();
        lock.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock = lock.open(path.with_added_extension("lock")).map_err(failed)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another agent is serving {shown}; stop it, or choose another socket with --socket"
            ),
            result => result.map_err(|error| failed(error.into()))?,
        }
        match fs::symlink_metadata(path) {
            Ok(left) if left.file_type().is_socket() => fs::remove_file(path).map_err(failed)?,
            Ok(_) => bail!("{shown} exists and is not a socket; choose another path with --socket"),
            Err(_) => {}
        }
        let before = umask(Mode::from_bits_truncate(0o177));
        let listener = UnixListener::bind(path);
        umask(before);
        let socket = Self { listener: listener.map_err(failed)?, path: path.into(), _lock: lock };
        socket.open_to(group)?;
        Ok(socket)
    }

    fn open_to(&self, name: &str) -> Result<()> {
        let shared = match Group::from_name(name).ok().flatten() {
            Some(group) => std::os::unix::fs::lchown(&self.path, None, Some(group.gid.as_raw()))
                .and_then(|()| fs::set_permissions(&self.path, Permissions::from_mode(0o660)))
                .map_err(|error| anyhow!("cannot give the socket to the group {name}: {error}; add the agent's user to it")),
            None => Err(anyhow!("there is no group {name}; create it, or set socket_group")),
        };
        match shared {
            // The agent needs no set-up, so only a group that was asked for has to exist.
            Err(error) if name == DEFAULT_GROUP => {
                tracing::info!("only root and the agent's own user can query it: {error}");
                Ok(())
            }
            result => result,
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
