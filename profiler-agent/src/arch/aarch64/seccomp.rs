//! The registers of a system call that seccomp has trapped.

/// The C library resolves a link with this call.
pub const READ_LINK: i64 = libc::SYS_readlinkat;

/// Its number, and its first three arguments.
pub fn trapped_call(context: &libc::ucontext_t) -> [i64; 4] {
    [8, 0, 1, 2].map(|number| context.uc_mcontext.regs[number] as i64)
}

pub fn set_call_result(context: &mut libc::ucontext_t, result: i64) {
    context.uc_mcontext.regs[0] = result as u64;
}
