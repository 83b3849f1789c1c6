//! Starts a command that is in scope from its first instruction.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::SigSet;
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

use super::Targets;

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

pub fn spawn(
    command: &mut Command,
    targets: Targets,
    account: Option<Account>,
) -> io::Result<Child> {
    let prepare = move || {
        targets.insert(&crate::ids::Pid::own(), &1)?;
        if let Some(Account { uid, gid, groups }) = &account {
            setgroups(groups)?;
            setgid(*gid)?;
            setuid(*uid)?;
        }
        // The parent blocks the signals that it passes on, and a mask outlives exec.
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes only system calls. It neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.spawn()
}
