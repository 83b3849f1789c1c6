//! Starts a command that is in scope from its first instruction.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::ptrace;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use super::Targets;

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

/// With `is_held`, it stops before its first instruction, and waits for [`release`].
pub fn spawn(
    command: &mut Command,
    targets: Targets,
    account: Option<Account>,
    is_held: bool,
) -> io::Result<Child> {
    let prepare = move || {
        targets.insert(&crate::ids::Pid::own(), &1)?;
        if is_held {
            ptrace::traceme()?;
        }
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

/// Calls `prepare` once the command's libraries are mapped and before any of its own code runs, and then lets it go.
///
/// The kernel resumes a traced process when its tracer dies, which it does not do for one that a signal has stopped.
pub fn release(child: &Child, prepare: impl FnOnce()) -> io::Result<()> {
    /// Loading a few hundred libraries from a long search path takes fewer stops than this.
    const MAX_STOPS: usize = 100_000;
    let pid = Pid::from_raw(child.id() as i32);
    if next_stop(pid)?.is_none() {
        return Ok(());
    }
    let mut signal = None;
    if has_dynamic_loader(pid) {
        ptrace::setoptions(pid, ptrace::Options::PTRACE_O_TRACESYSGOOD)?;
        for _ in 0..MAX_STOPS {
            ptrace::syscall(pid, signal)?;
            let Some(received) = next_stop(pid)? else { return Ok(()) };
            signal = received;
            if is_relocating(pid) {
                break;
            }
        }
    }
    prepare();
    Ok(ptrace::detach(pid, signal)?)
}

/// Returns the signal that it has stopped for, if any. `None` if it has ended, and it is then left to be reaped.
fn next_stop(pid: Pid) -> io::Result<Option<Option<Signal>>> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT;
    if let Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) = waitid(Id::Pid(pid), peek) {
        return Ok(None);
    }
    Ok(Some(if let WaitStatus::Stopped(_, signal) = waitpid(pid, None)? {
        Some(signal)
    } else {
        None
    }))
}

fn has_dynamic_loader(pid: Pid) -> bool {
    let vector = std::fs::read(format!("/proc/{pid}/auxv")).unwrap_or_default();
    let mut entries = vector.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
    entries.any(|[key, value]| key == libc::AT_BASE && value != 0)
}

/// The loader makes relocated data read-only after it has mapped every library, and before it runs any.
fn is_relocating(pid: Pid) -> bool {
    let call = std::fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap_or_default();
    matches!(Vec::from_iter(call.split(' '))[..], [number, _, _, "0x1", ..] if number.parse() == Ok(libc::SYS_mprotect))
}
