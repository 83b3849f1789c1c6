//! arm64. `x86_64` documents the names that both offer.

pub mod call_sites;
mod dwarf_rules;
pub mod hot_functions;
mod infer;
mod instructions;
pub mod returns;
#[cfg(target_arch = "aarch64")]
pub mod seccomp;
mod stubs;

use instructions::{Instruction, decode};
use profiler_common::arch::aarch64::position;
use profiler_common::unwind::Registers;

use super::{Flow, Step};
use crate::elf::Placed;

pub const ARCHITECTURE: super::Architecture = super::Architecture {
    name: "aarch64",
    elf: object::Architecture::Aarch64,
    translate: dwarf_rules::translate,
    infer: infer::infer,
    stub_rules: |stubs, rows| infer::infer(stubs, &Default::default(), None, rows),
    stub_slots: stubs::slots,
    only_jump: |code| {
        let start = code.slice(code.address..code.address.checked_add(8)?)?;
        steps(start).find_map(|(_, flow)| flow.jump_target())
    },
    has_perf_registers: |recorded| recorded >> PERF_PC & 1 != 0,
    set_perf_register,
};
pub const SYSTEM_CALL_PREFIX: &str = "__arm64_";
pub const SECCOMP: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;
pub const THREAD_POINTER_MEMBER: &str = "task_struct.thread.uw.tp_value";
pub const THREAD_LOCAL_RELOCATION: (object::elf::RelocationType, bool) =
    (object::elf::R_AARCH64_TLSDESC, true);
pub const LIBRARY_DIRECTORIES: [&str; 5] = [
    "/usr/local/lib",
    "/usr/lib/aarch64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];

/// perf numbers the registers as DWARF does, and this one follows them.
const PERF_PC: usize = 32;

fn set_perf_register(registers: &mut Registers, index: usize, value: u64) {
    // A recording does not say how large the address space was, and nearly all have 48 bits.
    registers.signature_bits = 16;
    match position(index as u16) {
        Some(position) => registers.general[usize::from(position)] = value,
        None if index == PERF_PC => registers.code_address = value,
        None => {}
    }
}

pub fn steps(code: Placed) -> impl Iterator<Item = Step> {
    decode(code).map(|(address, instruction)| {
        let flow = match instruction {
            Instruction::Poll => Flow::Poll,
            Instruction::Call(_) => Flow::Call,
            Instruction::Jump(target) => Flow::Jump(target),
            Instruction::JumpIf(target) => Flow::JumpIf(target),
            other if other.goes_on() => Flow::Next,
            _ => Flow::Elsewhere,
        };
        (address..address.wrapping_add(4), flow)
    })
}
