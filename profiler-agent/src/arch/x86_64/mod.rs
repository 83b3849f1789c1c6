//! x86-64.

pub mod call_sites;
mod dwarf_rules;
pub mod hot_functions;
mod infer;
mod perf_registers;
pub mod returns;
#[cfg(target_arch = "x86_64")]
pub mod seccomp;
mod stubs;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind};

use super::{Flow, Step};
use crate::elf::Placed;

pub const ARCHITECTURE: super::Architecture = super::Architecture {
    name: "x86_64",
    elf: object::Architecture::X86_64,
    translate: dwarf_rules::translate,
    infer: infer::infer,
    stub_rules: stubs::append,
    stub_slots: stubs::slots,
    only_jump: stubs::only_jump,
    has_perf_registers: perf_registers::are_recorded,
    set_perf_register: perf_registers::set,
};
/// The names of the kernel's functions for system calls start so.
pub const SYSTEM_CALL_PREFIX: &str = "__x64_";
pub const SECCOMP: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;
/// Where the kernel keeps a thread's pointer to its thread-local storage.
pub const THREAD_POINTER_MEMBER: &str = "task_struct.thread.fsbase";
/// With this the loader fills in a slot that leads to a file's thread-local block, and whether that leads to a variable in it.
pub const THREAD_LOCAL_RELOCATION: (object::elf::RelocationType, bool) =
    (object::elf::R_X86_64_DTPMOD64, false);
pub const LIBRARY_DIRECTORIES: [&str; 5] = [
    "/usr/local/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];

fn instructions(code: Placed<'_>) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter()
}

/// It ends before bytes that are no whole instruction.
pub fn steps(code: Placed) -> impl Iterator<Item = Step> {
    instructions(code).take_while(|instruction| !instruction.is_invalid()).map(|instruction| {
        let is_poll =
            instruction.code() == Code::Test_rm32_r32 && instruction.op0_kind() == OpKind::Memory;
        let flow = match instruction.flow_control() {
            FlowControl::Next if is_poll => Flow::Poll,
            FlowControl::Next if instruction.code() != Code::Hlt => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::JumpIf(instruction.near_branch_target()),
            _ => Flow::Elsewhere,
        };
        (instruction.ip()..instruction.next_ip(), flow)
    })
}
