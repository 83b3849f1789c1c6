//! Waits for signals in the main thread, in place of being ended by them.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub const STOPPING: [Signal; 4] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

pub struct Received {
    pub signal: Signal,
    /// If not, the kernel sent it, and for a key such as Ctrl-C it went to the whole process group.
    pub from_a_process: bool,
}

pub struct Signals(SignalFd);

impl Signals {
    /// Call this before any thread starts, so that all of them inherit the mask.
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let set = SigSet::from_iter(signals);
        set.thread_block()?;
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn wait(&self, at_most: Duration) -> Result<Option<Received>> {
        let timeout = PollTimeout::try_from(at_most.saturating_add(Duration::from_micros(999)))
            .unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout) {
            Err(nix::Error::EINTR) => 0,
            ready => ready?,
        };
        let Some(info) = self.0.read_signal()? else { return Ok(None) };
        Ok(Some(Received {
            signal: Signal::try_from(info.ssi_signo as i32)?,
            from_a_process: info.ssi_code <= 0,
        }))
    }
}

/// Fails as a write would if standard output is a pipe that nobody reads any more.
pub fn require_reader() -> std::io::Result<()> {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    let is_broken = poll(&mut watched, PollTimeout::ZERO) == Ok(1)
        && watched[0].revents() == Some(PollFlags::POLLERR);
    if is_broken { Err(std::io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}
