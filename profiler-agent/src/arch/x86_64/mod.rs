//! x86-64.

pub mod call_sites;
pub mod dwarf_rules;
pub mod hot_functions;
pub mod infer;
pub mod perf_registers;
pub mod returns;
pub mod stub_names;
pub mod stub_rules;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::elf::Placed;

/// The architecture's name, as `uname` and perf spell it.
pub const NAME: &str = "x86_64";
pub const ELF: object::Architecture = object::Architecture::X86_64;
pub const SECCOMP: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;
/// Where the kernel keeps a thread's pointer to its thread-local storage.
pub const THREAD_POINTER_MEMBER: &str = "task_struct.thread.fsbase";
/// With this the loader fills in the number of a file's thread-local block.
pub const MODULE_RELOCATION: object::elf::RelocationType = object::elf::R_X86_64_DTPMOD64;
pub const LIBRARY_DIRECTORIES: [&str; 5] = [
    "/usr/local/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];

/// The number of a system call that seccomp has trapped, and its first three arguments.
pub fn trapped_call(context: &libc::ucontext_t) -> [i64; 4] {
    [libc::REG_RAX, libc::REG_RDI, libc::REG_RSI, libc::REG_RDX]
        .map(|number| context.uc_mcontext.gregs[number as usize])
}

pub fn set_call_result(context: &mut libc::ucontext_t, result: i64) {
    context.uc_mcontext.gregs[libc::REG_RAX as usize] = result;
}

fn targets(code: Placed, flow: FlowControl) -> impl Iterator<Item = u64> {
    let instructions =
        Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(move |jump| jump.flow_control() == flow)
        .map(|jump| jump.near_branch_target())
}

pub fn conditional_jump_targets(code: Placed) -> impl Iterator<Item = u64> {
    targets(code, FlowControl::ConditionalBranch)
}

pub fn jump_targets(code: Placed) -> impl Iterator<Item = u64> {
    targets(code, FlowControl::UnconditionalBranch)
}
