//! The registers of a system call that seccomp has trapped.

/// The C library resolves a link with this call.
pub const READ_LINK: i64 = libc::SYS_readlink;

/// The number of a system call that seccomp has trapped, and its first three arguments.
pub fn trapped_call(context: &libc::ucontext_t) -> [i64; 4] {
    [libc::REG_RAX, libc::REG_RDI, libc::REG_RSI, libc::REG_RDX]
        .map(|number| context.uc_mcontext.gregs[number as usize])
}

pub fn set_call_result(context: &mut libc::ucontext_t, result: i64) {
    context.uc_mcontext.gregs[libc::REG_RAX as usize] = result;
}
