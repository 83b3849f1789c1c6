//! Runs the command that is recorded, as if the profiler were not in between.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use profiler_agent::pipeline::Collector;
use profiler_agent::sys::launch::{self, Account};

use crate::signals::{STOPPING, Signals};

pub const ALSO_CAUGHT: [Signal; 3] = [Signal::SIGCHLD, Signal::SIGUSR1, Signal::SIGUSR2];

/// If the command cannot be run, this says why, and gives the status that a shell would.
pub fn spawn(
    command: &mut Command,
    collector: &Collector,
    account: Option<Account>,
) -> Result<Child, u8> {
    if let Some(user) = account.as_ref().and_then(|account| User::from_uid(account.uid).ok()?) {
        command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let probes = collector.allocator_probes.as_ref();
    let child = launch::spawn(command, collector.targets.clone(), account, probes.is_some());
    let child = child.and_then(|child| {
        let pid = profiler_agent::ids::Pid(child.id());
        probes
            .map_or(Ok(()), |probes| launch::release(&child, || probes.update(pid)))
            .map(|()| child)
    });
    child.map_err(|error| {
        eprintln!(
            "profctl: cannot run {:?}: {error}; give the path of an executable file",
            command.get_program()
        );
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    })
}

pub struct Ended {
    /// As a shell would give it.
    pub status: u8,
    /// Whether it exited without having been asked to.
    pub ran_to_its_end: bool,
}

/// Passes signals on until the command ends.
pub fn supervise(
    mut child: Child,
    signals: &Signals,
    mut deadline: Option<Instant>,
) -> Result<Ended> {
    let pid = Pid::from_raw(child.id() as i32);
    let mut was_stopped = false;
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(Ended {
                status: code.unwrap_or(1) as u8,
                ran_to_its_end: status.code().is_some() && !was_stopped,
            });
        }
        let received =
            signals.wait(deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now()))?;
        was_stopped |=
            received.as_ref().is_some_and(|received| STOPPING.contains(&received.signal));
        let passed_on = received
            .filter(|received| received.from_a_process && received.signal != Signal::SIGCHLD);
        let expired =
            deadline.take_if(|deadline| *deadline <= Instant::now()).map(|_| Signal::SIGTERM);
        was_stopped |= expired.is_some();
        for signal in passed_on.map(|received| received.signal).into_iter().chain(expired) {
            if let Err(error) = kill(pid, signal) {
                tracing::warn!("cannot send {signal} to the command: {error}");
            }
        }
    }
}
