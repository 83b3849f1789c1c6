//! Runs a parser in a confined child process.
//!
//! Any user can write the files that are parsed. A crash, a hang or a huge allocation then costs
//! one request its answer, and the next request starts a new child.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kernel::sandbox;

const FLAG: &str = "--internal-worker";
const MAX_ANSWER_BYTES: u32 = 128 << 20;

pub trait Job: Default {
    /// Shown by `ps`, so at most 15 bytes.
    const NAME: &str;
    const TIME_LIMIT: Duration;
    type Request: Serialize + DeserializeOwned;
    type Answer: Serialize + DeserializeOwned;

    fn answer(&mut self, request: Self::Request, file: Option<File>) -> Result<Self::Answer>;
}

pub struct Worker<J> {
    running: Option<Running>,
    job: PhantomData<fn(J)>,
}

struct Running {
    child: Child,
    socket: UnixStream,
}

impl<J> Default for Worker<J> {
    fn default() -> Self {
        Self { running: None, job: PhantomData }
    }
}

impl<J: Job> Worker<J> {
    pub fn ask(&mut self, request: &J::Request, file: Option<&File>) -> Result<J::Answer> {
        let mut running = match self.is_running().then(|| self.running.take()).flatten() {
            Some(running) => running,
            None => Running::start(J::NAME).context("cannot start a parser process")?,
        };
        let bytes = running
            .exchange(&postcard::to_stdvec(request)?, file, Instant::now() + J::TIME_LIMIT)
            .with_context(|| format!("its parser died, or took more than {:?}", J::TIME_LIMIT))?;
        let answer: Result<J::Answer, String> = postcard::from_bytes(&bytes)?;
        self.running = Some(running);
        answer.map_err(|message| anyhow!("{}", profiler_model::text::printable(&message)))
    }

    /// When it is not, all that earlier requests set up is gone.
    pub fn is_running(&mut self) -> bool {
        // The kernel may have ended it to free memory, which is no fault of the next file.
        self.running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        self.running.is_some()
    }

    /// Gives the child's memory back to the system.
    pub fn stop(&mut self) {
        self.running = None;
    }
}

impl Running {
    fn start(name: &str) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0(name)
            .args([FLAG, name])
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C must not reach it: the last samples are named after that.
            .process_group(0)
            .spawn()?;
        Ok(Self { child, socket })
    }

    fn exchange(
        &mut self,
        request: &[u8],
        file: Option<&File>,
        deadline: Instant,
    ) -> Result<Vec<u8>> {
        let fds = Vec::from_iter(file.map(File::as_raw_fd));
        let control = Vec::from_iter(file.map(|_| ControlMessage::ScmRights(&fds)));
        let length = u32::try_from(request.len())?.to_ne_bytes();
        self.socket.set_write_timeout(Some(deadline - Instant::now()))?;
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(&length)],
            &control,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        self.socket.write_all(request)?;
        let length = u32::from_ne_bytes(*self.read(4, deadline)?.as_array().context("no length")?);
        ensure!(length <= MAX_ANSWER_BYTES, "the answer is larger than {MAX_ANSWER_BYTES} bytes");
        self.read(length as usize, deadline)
    }

    fn read(&mut self, length: usize, deadline: Instant) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let mut filled = 0;
        while filled < length {
            // A timeout of zero is an error, so a trickle of bytes cannot put the deadline off.
            self.socket.set_read_timeout(Some(deadline - Instant::now()))?;
            match self.socket.read(&mut bytes[filled..]) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Ok(0) => anyhow::bail!("it closed its socket"),
                count => filled += count?,
            }
        }
        Ok(bytes)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// In a child that was started for `J`, answers requests and exits.
pub fn serve_if_asked<J: Job>() {
    if std::env::args_os().skip(1).eq([FLAG, J::NAME]) {
        std::process::exit(serve::<J>().is_err().into());
    }
}

fn serve<J: Job>() -> Result<()> {
    let mut socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    nix::sys::prctl::set_name(&std::ffi::CString::new(J::NAME)?)?;
    // If memory runs out, the kernel should end this process and not the agent.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    sandbox::enter()?;
    let mut job = J::default();
    loop {
        let mut length = [0; 4];
        let (4, file) = sandbox::receive_with_file(&socket, &mut length)? else { return Ok(()) };
        let mut request = vec![0; u32::from_ne_bytes(length) as usize];
        socket.read_exact(&mut request)?;
        let answer =
            job.answer(postcard::from_bytes(&request)?, file).map_err(|error| format!("{error:#}"));
        let bytes = postcard::to_stdvec(&answer)?;
        socket.write_all(&[&u32::try_from(bytes.len())?.to_ne_bytes(), &bytes[..]].concat())?;
    }
}
