//! A child process that runs this same program, and the messages to and from it.
//!
//! A message is its length as 4 bytes, which may carry descriptors, and then its content.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::blocking::{self, Hang, POLL, Watch};

const FLAG: &str = "--internal-worker";
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// Why a request has no answer.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The child has answered with this error, and would do so again.
    Refused(String),
    Died,
    TimedOut(Duration),
    /// The child neither ran nor woke.
    Blocked,
    /// The file is gone or has changed, its file system is hung, or the agent is stopping.
    OutOfReach,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Refused(why) => formatter.write_str(why),
            Self::Died => formatter.write_str("its parser died"),
            Self::TimedOut(limit) => write!(formatter, "its parser took more than {limit:?}"),
            Self::Blocked => formatter.write_str("its file system does not answer"),
            Self::OutOfReach => formatter.write_str("it cannot be opened"),
        }
    }
}

impl std::error::Error for Failure {}

/// It is killed when this is dropped.
pub struct Child {
    /// `None` only while it is dropped.
    process: Option<std::process::Child>,
    pub socket: UnixStream,
}

pub fn send(socket: &UnixStream, content: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let fds = Vec::from_iter(files.iter().map(AsRawFd::as_raw_fd));
    let control = Vec::from_iter((!fds.is_empty()).then_some(ControlMessage::ScmRights(&fds)));
    let length = (content.len() as u32).to_ne_bytes();
    let parts = [IoSlice::new(&length), IoSlice::new(content)];
    let sent = sendmsg::<()>(socket.as_raw_fd(), &parts, &control, MsgFlags::MSG_NOSIGNAL, None)?;
    (&mut &*socket).write_all(&content[sent.saturating_sub(length.len())..])
}

/// Only from a peer that is trusted.
pub fn receive(mut socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<File>)> {
    let mut length = [0; 4];
    let (4, files) = super::confine::receive_with_files(socket, &mut length)? else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let mut content = vec![0; u32::from_ne_bytes(length) as usize];
    socket.read_exact(&mut content).map(|()| (content, files))
}

/// In a child that was started under this name, runs `serve` on its socket and exits.
pub fn run_if_named(name: &str, serve: impl FnOnce(UnixStream) -> anyhow::Result<()>) {
    if std::env::args_os().skip(1).eq([FLAG, name]) {
        let run = || {
            nix::sys::prctl::set_name(&std::ffi::CString::new(name)?)?;
            serve(io::stdin().as_fd().try_clone_to_owned()?.into())
        };
        std::process::exit(run().is_err().into());
    }
}

impl Child {
    /// `ps` shows the name, so it has at most 15 bytes.
    pub fn start(name: &str) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        let process = Command::new("/proc/self/exe")
            .arg0(name)
            .args([FLAG, name])
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C must not reach it: the last samples are named after that.
            .process_group(0)
            .spawn()?;
        Ok(Self { process: Some(process), socket })
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    fn has_answered(&self, timeout: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
    }

    /// Returns once the answer begins, or the child has died.
    pub fn wait_for_answer(&self, limit: Duration) -> Result<(), Failure> {
        let (started, mut watch) =
            (Instant::now(), Watch::new(self.process.as_ref().ok_or(Failure::Died)?.id()));
        while !self.has_answered((POLL.as_millis() as u16).into()) {
            match () {
                () if blocking::has_given_up() => return Err(Failure::OutOfReach),
                () if watch.is_blocked() => return Err(Failure::Blocked),
                () if started.elapsed() > limit => return Err(Failure::TimedOut(limit)),
                () => {}
            }
        }
        Ok(())
    }

    /// From a child that is not trusted. The kernel discards any descriptor that it sends.
    pub fn read_answer(&mut self, limit: Duration) -> io::Result<Vec<u8>> {
        let deadline = Instant::now() + limit;
        let mut read = |length: usize| {
            let (mut bytes, mut filled) = (vec![0; length], 0);
            while filled < length {
                // A timeout of zero is an error, so a trickle of bytes cannot put the deadline off.
                self.socket.set_read_timeout(Some(deadline - Instant::now()))?;
                match self.socket.read(&mut bytes[filled..]) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Ok(0) => return Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                    count => filled += count?,
                }
            }
            Ok(bytes)
        };
        let length = bytemuck::pod_read_unaligned::<u32>(&read(4)?) as usize;
        if length > MAX_ANSWER_BYTES {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            read(length)
        }
    }

    /// Leaves the child to its blocked call. The hang ends when that returns.
    pub fn abandon(self, hang: Hang) {
        let _ = std::thread::Builder::new().name("hung".into()).spawn(move || {
            while !self.has_answered(PollTimeout::NONE) {}
            drop(hang);
        });
    }
}

impl Drop for Child {
    /// A process that waits for a FUSE server may outlive SIGKILL, so a spare thread reaps a slow one.
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let _ = process.kill();
        let deadline = Instant::now() + POLL;
        while matches!(process.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                let _ =
                    std::thread::Builder::new().name("reap".into()).spawn(move || process.wait());
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
