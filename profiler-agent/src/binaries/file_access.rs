//! Looks up, opens and reads a target's files, in a child process that parses nothing.
//!
//! A thread that waits for a FUSE server may not be killable, and the agent could then not exit. So
//! the agent itself only ever holds such files by path, and leaves every request to this child.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use serde::{Deserialize, Serialize};

use super::handle::{Attributes, Handle, Identity, proc_path};
use crate::blocking::{self, Hang, Resource};
use crate::sandbox::child::{self, Child, Failure};
use crate::{health, lock};

const NAME: &str = "profiler-files";
/// This limit is for a file server that answers, but slowly.
const TIME_LIMIT: Duration = Duration::from_secs(3);
const KEEP_IDLE: Duration = Duration::from_secs(3);

/// Each with the time of its last answer.
static IDLE: Mutex<Vec<(Child, Instant)>> = Mutex::new(Vec::new());

#[derive(Serialize, Deserialize)]
enum Request {
    /// It comes with a root directory.
    LookUp {
        path: OsString,
        follows_link: bool,
    },
    /// These two come with a handle.
    Read {
        offset: u64,
        length: usize,
    },
    Open(Identity),
    /// It comes with a parser's socket, to which the message goes with the file that was opened.
    HandOver(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
enum Answer {
    /// It comes with the handle.
    Found(Attributes),
    Bytes(Vec<u8>),
    Done,
}

/// One child, for requests that belong together.
struct Session(Option<Child>);

impl Session {
    fn new() -> Self {
        let idle = lock(&IDLE).pop();
        let idle = idle.and_then(|(mut child, _)| child.is_running().then_some(child));
        Self(idle.or_else(|| Child::start(NAME).ok()))
    }

    fn ask(
        &mut self,
        resource: &Resource,
        request: &Request,
        file: BorrowedFd,
    ) -> Option<(Answer, Vec<File>)> {
        let child = self.0.take()?;
        child::send(&child.socket, &postcard::to_stdvec(request).ok()?, &[file]).ok()?;
        match health::waiting_for("a profiled process's file system", || {
            child.wait_for_answer(TIME_LIMIT)
        }) {
            Ok(()) => {}
            Err(Failure::OutOfReach) => return None,
            Err(_) => {
                child.abandon(Hang::begin(resource)?);
                return None;
            }
        }
        let (answer, files) = child::receive(&child.socket).ok()?;
        self.0 = Some(child);
        Some((postcard::from_bytes::<Option<Answer>>(&answer).ok()??, files))
    }

    fn about(resource: &Resource) -> Option<Self> {
        (!resource.is_hung() && !blocking::has_given_up()).then(Self::new)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        lock(&IDLE).extend(self.0.take().map(|child| (child, Instant::now())));
    }
}

pub(super) fn stop_idle_children() {
    let idle = Vec::from_iter(lock(&IDLE).extract_if(.., |(_, used)| used.elapsed() > KEEP_IDLE));
    drop(idle);
}

/// Neither the path nor any link in it can lead outside `root`, which is on the mount `root_mount`.
pub(super) fn look_up(
    root: &File,
    root_mount: u64,
    path: &Path,
    follows_link: bool,
) -> Option<Handle> {
    let resource = Resource::Path { root_mount, path: path.into() };
    let request = Request::LookUp { path: path.into(), follows_link };
    match Session::about(&resource)?.ask(&resource, &request, root.as_fd())? {
        (Answer::Found(attributes), mut files) => Handle::new(files.pop()?, attributes),
        _ => None,
    }
}

/// It gives fewer bytes at the end of the file.
pub fn read(handle: &Handle, offset: u64, length: usize) -> Option<Vec<u8>> {
    let resource = handle.file_system();
    match Session::about(&resource)?.ask(
        &resource,
        &Request::Read { offset, length },
        handle.as_fd(),
    )? {
        (Answer::Bytes(bytes), _) => Some(bytes),
        _ => None,
    }
}

/// Sends a parser the message with the file. After [`Failure::OutOfReach`] it has been sent nothing.
pub(super) fn hand_over(handle: &Handle, message: Vec<u8>, parser: &Child) -> Result<(), Failure> {
    let resource = handle.file_system();
    let mut session = Session::about(&resource).ok_or(Failure::OutOfReach)?;
    let open = Request::Open(handle.attributes.identity);
    session.ask(&resource, &open, handle.as_fd()).ok_or(Failure::OutOfReach)?;
    let sent = session.ask(&resource, &Request::HandOver(message), parser.socket.as_fd());
    sent.map(drop).ok_or(Failure::Died)
}

/// In a child that was started for this, answers requests and exits.
pub fn serve_if_asked() {
    child::run_if_named(NAME, |socket| {
        let mut opened = None;
        loop {
            let (request, mut files) = child::receive(&socket)?;
            let request = postcard::from_bytes(&request)?;
            let (answer, found) =
                files.pop().and_then(|file| answer(request, file, &mut opened)).unzip();
            let found = found.flatten();
            let files = Vec::from_iter(found.as_ref().map(File::as_fd));
            child::send(&socket, &postcard::to_stdvec(&answer)?, &files)?;
        }
    });
}

fn answer(
    request: Request,
    file: File,
    opened: &mut Option<File>,
) -> Option<(Answer, Option<File>)> {
    // Without this flag, a lease that the file's owner holds would stall the call.
    let open = |handle| {
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(proc_path(handle)).ok()
    };
    match request {
        Request::LookUp { path, follows_link } => {
            let link = if follows_link { OFlag::empty() } else { OFlag::O_NOFOLLOW };
            let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
            let how =
                OpenHow::new().flags(link | OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
            let found = File::from(openat2(file.as_fd(), path.as_os_str(), how).ok()?);
            Some((Answer::Found(Attributes::fresh(&found)?), Some(found)))
        }
        Request::Read { offset, length } => {
            let mut bytes = vec![0; length];
            let count = open(&file)?.read_at(&mut bytes, offset).ok()?;
            bytes.truncate(count);
            Some((Answer::Bytes(bytes), None))
        }
        Request::Open(identity) => {
            // A file that has been rewritten since it was mapped would give wrong names.
            let is_unchanged =
                |file: &File| Attributes::cached(file).is_some_and(|now| now.identity == identity);
            *opened = Some(open(&file).filter(is_unchanged)?);
            Some((Answer::Done, None))
        }
        Request::HandOver(message) => {
            let parser = UnixStream::from(OwnedFd::from(file));
            child::send(&parser, &message, &[opened.take()?.as_fd()]).ok()?;
            Some((Answer::Done, None))
        }
    }
}
