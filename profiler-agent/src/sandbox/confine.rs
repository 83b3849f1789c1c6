//! Confines a process that parses untrusted files.
//!
//! It keeps no user id of note, no capability and few system calls. It can read only the
//! descriptors that it is handed. blazesym opens files by path, so calls that take a path trap to a
//! handler here, which knows one directory: `/given/N`, and anything below it, is descriptor N.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::Result;
use caps::{CapSet, Capability};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::arch;

const NOBODY: u32 = 65534;
const MAX_HEAP_BYTES: u64 = 2 << 30;
const GIVEN: &str = "/given/";

const ALLOWED: [i64; 24] = {
    use libc::*;
    [
        SYS_brk,
        SYS_clock_gettime,
        SYS_close,
        SYS_dup,
        SYS_exit,
        SYS_exit_group,
        SYS_fstat,
        SYS_futex,
        SYS_getrandom,
        SYS_lseek,
        SYS_madvise,
        SYS_mmap,
        SYS_mremap,
        SYS_munmap,
        SYS_pread64,
        SYS_read,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_rt_sigaction,
        SYS_rt_sigprocmask,
        SYS_rt_sigreturn,
        SYS_sendto,
        SYS_sigaltstack,
        SYS_write,
    ]
};

/// The path by which a confined process can open one of its own descriptors.
pub fn given_path(file: &impl AsFd) -> PathBuf {
    format!("{GIVEN}{}", file.as_fd().as_raw_fd()).into()
}

/// Call this before any thread starts.
pub fn enter() -> Result<()> {
    setrlimit(Resource::RLIMIT_DATA, MAX_HEAP_BYTES, MAX_HEAP_BYTES)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    // Without CAP_KILL, the agent could not end a parser that hangs as another user.
    let held = caps::read(None, CapSet::Effective)?;
    if [Capability::CAP_SETUID, Capability::CAP_KILL].iter().all(|needed| held.contains(needed)) {
        if held.contains(&Capability::CAP_SETGID) {
            setgroups(&[])?;
            setgid(Gid::from_raw(NOBODY))?;
        }
        setuid(Uid::from_raw(NOBODY))?;
    }
    for set in [CapSet::Ambient, CapSet::Effective, CapSet::Inheritable, CapSet::Permitted] {
        caps::clear(None, set)?;
    }
    nix::sys::prctl::set_dumpable(false)?;
    SigSet::empty().thread_set_mask()?;
    let action = SigAction::new(
        SigHandler::SigAction(on_refused_call),
        SaFlags::SA_SIGINFO,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only system calls that the filter allows.
    unsafe { sigaction(Signal::SIGSYS, &action) }?;
    let mut rules = BTreeMap::from(ALLOWED.map(|call| (call, Vec::new())));
    let get_flags =
        SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::F_GETFD as u64)?;
    rules.insert(libc::SYS_fcntl, vec![SeccompRule::new(vec![get_flags])?]);
    let filter =
        SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, arch::SECCOMP)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

extern "C" fn on_refused_call(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted thread's context.
    let context = unsafe { &mut *context.cast::<libc::ucontext_t>() };
    let [call, directory, path, third] = arch::seccomp::trapped_call(context);
    let descriptor = || {
        // SAFETY: both calls below take a path as their second argument.
        let path = unsafe { CStr::from_ptr(path as *const _) }.to_str().ok()?;
        if path.is_empty() {
            return Some(directory);
        }
        path.strip_prefix(GIVEN)?.split('/').next()?.parse().ok()
    };
    let result = match call {
        // SAFETY: `dup` takes any number.
        libc::SYS_openat => descriptor().map(|fd| unsafe { libc::syscall(libc::SYS_dup, fd) }),
        libc::SYS_newfstatat => {
            // SAFETY: the caller gave this buffer for a `struct stat`.
            descriptor().map(|fd| unsafe { libc::syscall(libc::SYS_fstat, fd, third) })
        }
        arch::seccomp::READ_LINK | libc::SYS_getcwd => None,
        _ => Some(-i64::from(libc::ENOSYS)),
    };
    arch::seccomp::set_call_result(context, result.unwrap_or(-i64::from(libc::ENOENT)));
}

/// Reads a short message, and the files that came with it. 0 bytes mean that the peer has gone.
pub fn receive_with_files(socket: &UnixStream, into: &mut [u8]) -> io::Result<(usize, Vec<File>)> {
    let mut control = nix::cmsg_space!(c_int);
    let mut parts = [IoSliceMut::new(into)];
    let flags = MsgFlags::MSG_WAITALL | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let fds = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(fds) => fds,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just installed these descriptors, and nothing else owns them.
    Ok((message.bytes, fds.map(|fd| unsafe { File::from_raw_fd(fd) }).collect()))
}
