//! Runs the command that is recorded, as if the profiler were not in between.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use profiler_agent::kernel::launch::{self, Account};
use profiler_agent::pipeline::Collector;

use crate::signals::Signals;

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
    launch::spawn(command, collector.targets.clone(), account).map_err(|error| {
        eprintln!(
            "profctl: cannot run {:?}: {error}; give the path of an executable file",
            command.get_program()
        );
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    })
}

/// Passes signals on until the command ends, and returns its status as a shell would.
pub fn supervise(mut child: Child, signals: &Signals, mut deadline: Option<Instant>) -> Result<u8> {
    let pid = Pid::from_raw(child.id() as i32);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
            );
        }
        let received =
            signals.wait(deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now()))?;
        let passed_on = received
            .filter(|received| received.from_a_process && received.signal != Signal::SIGCHLD);
        let expired =
            deadline.take_if(|deadline| *deadline <= Instant::now()).map(|_| Signal::SIGTERM);
        for signal in passed_on.map(|received| received.signal).into_iter().chain(expired) {
            if let Err(error) = kill(pid, signal) {
                tracing::warn!("cannot send {signal} to the command: {error}");
            }
        }
    }
}
