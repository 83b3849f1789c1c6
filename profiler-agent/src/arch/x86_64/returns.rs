//! Chooses the instructions of a user function on which to put probes. It runs in a worker.
//!
//! A uretprobe would replace the return address. That kills Go programs when a stack moves, and
//! C++ and Rust ones when they unwind. So each `ret` gets a plain probe. A function that
//! can leave by a jump to code elsewhere also needs those of [`super::call_sites`].

use std::collections::BTreeSet;

use iced_x86::{Code, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::arch::probe_sites::{Exits, MAX_PIECES, MAX_RETURNS, TOO_MANY_RETURNS};
use crate::elf::Placed;

/// Go's check for room on the stack is within this many instructions of the start.
const STACK_CHECK_INSTRUCTIONS: usize = 6;

/// A probe in the middle of an instruction or in data would corrupt the program, so anything
/// doubtful is refused.
fn decode(code: Placed) -> Result<Vec<Instruction>, &'static str> {
    let instructions = Vec::from_iter(super::instructions(code));
    if instructions.is_empty() || instructions.iter().any(Instruction::is_invalid) {
        return Err("its code is mixed with data, so a probe could corrupt it");
    }
    Ok(instructions)
}

/// Where a call is first certain, with the stack still as the caller left it.
pub fn entry(code: Placed, has_stack_check: bool) -> Result<u64, &'static str> {
    let mut instructions = Vec::from_iter(super::instructions(code).take(16));
    // A Go function that has to grow its stack starts over.
    let keeps_stack = |instruction: &&Instruction| {
        !instruction.is_stack_instruction()
            && (instruction.op0_register() != Register::RSP
                || instruction.mnemonic() == Mnemonic::Cmp)
    };
    let check = instructions
        .iter()
        .take(STACK_CHECK_INSTRUCTIONS)
        .take_while(keeps_stack)
        .position(|instruction| instruction.mnemonic() == Mnemonic::Jbe);
    if let Some(check) = check.filter(|_| has_stack_check) {
        instructions.drain(..=check);
    }
    // The kernel refuses vector and locked instructions, and may say so only once the file is mapped.
    let can_probe = |instruction: &&Instruction| {
        instruction.encoding() == EncodingKind::Legacy && !instruction.has_lock_prefix()
    };
    match instructions.iter().find(can_probe) {
        Some(first) if !first.is_invalid() && first.code() != Code::Int3 => Ok(first.ip()),
        _ => Err("it starts with instructions that cannot be probed"),
    }
}

/// The code that runs in a function's place on the stack: its own, its cold part, and the functions
/// that it ends by jumping to.
pub struct Body {
    /// The function's own come first.
    pub instructions: Vec<Instruction>,
    /// Whether it holds the target of every direct jump.
    is_complete: bool,
}

impl Body {
    /// `around` gives the function at an address.
    pub fn of<'a>(
        code: Placed<'a>,
        around: impl Fn(u64) -> Option<Placed<'a>>,
    ) -> Result<Self, &'static str> {
        let mut body = Self { instructions: decode(code)?, is_complete: true };
        let mut seen = BTreeSet::from([code.address]);
        let mut next = 0;
        while let Some(instruction) = body.instructions.get(next) {
            next += 1;
            let Some(target) = jump_target(instruction) else { continue };
            let piece = around(target);
            if piece.is_some_and(|piece| seen.contains(&piece.address)) {
                continue;
            }
            let piece =
                piece.filter(|piece| seen.len() <= MAX_PIECES && seen.insert(piece.address));
            match piece.and_then(|piece| decode(piece).ok()) {
                Some(instructions) => body.instructions.extend(instructions),
                None => body.is_complete = false,
            }
        }
        Ok(body)
    }
}

/// Returns the target of a direct jump, with or without a condition.
pub fn jump_target(instruction: &Instruction) -> Option<u64> {
    let flow = instruction.flow_control();
    matches!(flow, FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch)
        .then(|| instruction.near_branch_target())
}

pub fn exits<'a>(
    code: Placed<'a>,
    around: impl Fn(u64) -> Option<Placed<'a>>,
) -> Result<Exits, &'static str> {
    let Body { instructions, is_complete } = Body::of(code, around)?;
    let returns = instructions.iter().filter(|instruction| instruction.code() == Code::Retnq);
    let returns = Vec::from_iter(returns.map(Instruction::ip));
    if returns.len() > MAX_RETURNS {
        return Err(TOO_MANY_RETURNS);
    }
    // A switch indexes a table of addresses, or adds an entry of its table to the table's address.
    let is_switch = |position: usize| {
        let adds = |before: &Instruction| {
            before.mnemonic() == Mnemonic::Add && before.op1_kind() == OpKind::Register
        };
        instructions[position].memory_index() != Register::None
            || instructions[..position].last().is_some_and(adds)
                && instructions[position].op0_kind() == OpKind::Register
    };
    let through_pointer = instructions.iter().enumerate().any(|(position, instruction)| {
        instruction.flow_control() == FlowControl::IndirectBranch
            && (returns.is_empty() || !is_switch(position))
    });
    Ok(Exits { returns, jumps_away: through_pointer || !is_complete })
}

/// The addresses that an IFUNC's resolver may choose from, among other things that it loads.
pub fn loaded_addresses(resolver: Placed) -> Vec<u64> {
    let instructions = decode(resolver).unwrap_or_default();
    let loads = instructions
        .iter()
        .filter(|load| load.mnemonic() == Mnemonic::Lea && load.is_ip_rel_memory_operand());
    loads.map(Instruction::ip_rel_memory_address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_that_looks_like_a_return_inside_an_instruction_is_not_one() {
        // mov ebx,eax (89 c3); je +0x0c to the piece at 0x10; ret
        let code = Placed { address: 0, bytes: &[0x89, 0xc3, 0x74, 0x0c, 0xc3] };
        let cold = Placed { address: 0x10, bytes: &[0x90, 0xc3] };
        assert_eq!(
            exits(code, |address| (address == 0x10).then_some(cold)),
            Ok(Exits { returns: vec![4, 0x11], jumps_away: false })
        );
        assert!(exits(Placed { address: 0, bytes: &[0xc3, 0x06] }, |_| None).is_err());
    }

    #[test]
    fn a_jump_through_a_pointer_leaves_the_function_and_a_switch_does_not() {
        let jumps_away = |bytes| exits(Placed { address: 0, bytes }, |_| None).unwrap().jumps_away;
        // jmp [rip]; and add rsp,8; jmp rax; and jmp to an unknown place. Each is followed by ret.
        assert!(jumps_away(&[0xff, 0x25, 0, 0, 0, 0, 0xc3]));
        assert!(jumps_away(&[0x48, 0x83, 0xc4, 0x08, 0xff, 0xe0, 0xc3]));
        assert!(jumps_away(&[0xeb, 0x40, 0xc3]));
        // add rax,rdx; jmp rax; and jmp [8*rax]
        assert!(!jumps_away(&[0x48, 0x01, 0xd0, 0xff, 0xe0, 0xc3]));
        assert!(!jumps_away(&[0xff, 0x24, 0xc5, 0, 0, 0, 0, 0xc3]));
    }

    #[test]
    fn a_function_that_can_grow_its_stack_is_entered_after_its_stack_check() {
        // cmp rsp,[r14+16]; jbe +2; push rbp
        let code = Placed { address: 0, bytes: &[0x49, 0x3b, 0x66, 0x10, 0x76, 0x02, 0x55] };
        assert_eq!((entry(code, true), entry(code, false)), (Ok(6), Ok(0)));
    }
}
