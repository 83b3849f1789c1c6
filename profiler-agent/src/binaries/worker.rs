//! Runs a parser in a confined child process.
//!
//! Any user can write the files that are parsed. A crash, a hang or a huge allocation then costs
//! one request its answer, and the next request starts a new child.

use std::fs::File;
use std::marker::PhantomData;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Handle, file_access};
use crate::blocking;
use crate::sandbox;
use crate::sandbox::child::{self, Child, Failure};

pub trait Job: Default {
    /// Shown by `ps`, so at most 15 bytes.
    const NAME: &str;
    const TIME_LIMIT: Duration;
    type Request: Serialize + DeserializeOwned;
    type Answer: Serialize + DeserializeOwned;

    fn answer(&mut self, request: Self::Request, file: Option<File>) -> Result<Self::Answer>;
}

pub struct Worker<J> {
    child: Option<Child>,
    job: PhantomData<fn(J)>,
}

impl<J> Default for Worker<J> {
    fn default() -> Self {
        Self { child: None, job: PhantomData }
    }
}

impl<J: Job> Worker<J> {
    pub fn ask(
        &mut self,
        request: &J::Request,
        file: Option<&Handle>,
    ) -> Result<J::Answer, Failure> {
        if blocking::has_given_up() {
            return Err(Failure::OutOfReach);
        }
        let mut child = match self.is_running().then(|| self.child.take()).flatten() {
            Some(child) => child,
            None => Child::start(J::NAME).map_err(|error| {
                tracing::warn!("cannot start a parser process: {error}");
                Failure::Died
            })?,
        };
        let message = postcard::to_stdvec(request).expect("requests always serialize");
        let sent = match file {
            Some(file) => file_access::hand_over(file, message, &child),
            None => child::send(&child.socket, &message, &[]).map_err(|_| Failure::Died),
        };
        if sent == Err(Failure::OutOfReach) {
            self.child = Some(child);
            return Err(Failure::OutOfReach);
        }
        sent.and_then(|()| child.wait_for_answer(J::TIME_LIMIT))?;
        let bytes = child.read_answer(J::TIME_LIMIT).map_err(|_| Failure::Died)?;
        let answer: Result<J::Answer, String> =
            postcard::from_bytes(&bytes).map_err(|_| Failure::Died)?;
        self.child = Some(child);
        answer.map_err(|message| Failure::Refused(profiler_model::text::printable(&message).into()))
    }

    /// When it is not, all that earlier requests set up is gone.
    pub fn is_running(&mut self) -> bool {
        // The kernel may have ended it to free memory, which is no fault of the next file.
        self.child.take_if(|child| !child.is_running());
        self.child.is_some()
    }

    /// Gives the child's memory back to the system.
    pub fn stop(&mut self) {
        self.child = None;
    }
}

/// In a child that was started for `J`, answers requests and exits.
pub fn serve_if_asked<J: Job>() {
    child::run_if_named(J::NAME, |socket| {
        // If memory runs out, the kernel should end this process and not the agent.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        sandbox::enter()?;
        let mut job = J::default();
        loop {
            let (request, mut files) = child::receive(&socket)?;
            let answer = job
                .answer(postcard::from_bytes(&request)?, files.pop())
                .map_err(|error| format!("{error:#}"));
            let bytes = postcard::to_stdvec(&answer)?;
            // The sandbox allows no `sendmsg`, so a parser can pass no descriptor on.
            let message = [&u32::try_from(bytes.len())?.to_ne_bytes(), &bytes[..]].concat();
            std::io::Write::write_all(&mut &socket, &message)?;
        }
    });
}
