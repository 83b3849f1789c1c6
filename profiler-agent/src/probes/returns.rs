//! Chooses the instructions of a user function on which to put probes. It runs in a worker.
//!
//! A uretprobe would replace the return address. That kills Go programs when a stack moves, and
//! C++ and Rust ones when they unwind. So each `ret` gets a plain probe.

use std::collections::BTreeSet;

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, Register,
};

use crate::binaries::elf::Placed;

/// How many other pieces of code the search for returns may follow jumps into.
const MAX_PIECES: usize = 16;
const MAX_RETURNS: usize = 128;
/// Go's check for room on the stack is within this many instructions of the start.
const GO_PROLOGUE: usize = 6;

/// A probe in the middle of an instruction or in data would corrupt the program, so anything
/// doubtful is refused.
fn decode(code: Placed) -> Result<Vec<Instruction>, &'static str> {
    let instructions =
        Vec::from_iter(Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE));
    if instructions.is_empty() || instructions.iter().any(Instruction::is_invalid) {
        return Err("its code is mixed with data, so a probe could corrupt it");
    }
    Ok(instructions)
}

/// Where a call is first certain, with the stack still as the caller left it.
pub fn entry(code: Placed, is_go: bool) -> Result<u64, &'static str> {
    let mut instructions = Vec::from_iter(
        Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter().take(16),
    );
    // A Go function that has to grow its stack starts over.
    let keeps_stack = |instruction: &&Instruction| {
        !instruction.is_stack_instruction()
            && (instruction.op0_register() != Register::RSP
                || instruction.mnemonic() == Mnemonic::Cmp)
    };
    let check = instructions
        .iter()
        .take(GO_PROLOGUE)
        .take_while(keeps_stack)
        .position(|instruction| instruction.mnemonic() == Mnemonic::Jbe);
    if let Some(check) = check.filter(|_| is_go) {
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

/// The `ret` instructions by which the function can end: its own, those of its cold part, and
/// those of the functions that it ends by jumping to. `around` gives the function at an address.
pub fn returns<'a>(
    code: Placed<'a>,
    around: impl Fn(u64) -> Option<Placed<'a>>,
) -> Result<Vec<u64>, &'static str> {
    let mut found = Vec::new();
    let mut seen = BTreeSet::from([code.address]);
    let mut pieces = vec![decode(code)?];
    while let Some(instructions) = pieces.pop() {
        for instruction in instructions {
            match instruction.flow_control() {
                FlowControl::Return if instruction.code() == Code::Retnq => {
                    found.push(instruction.ip())
                }
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if seen.len() <= MAX_PIECES =>
                {
                    let target = around(instruction.near_branch_target())
                        .filter(|piece| seen.insert(piece.address));
                    pieces.extend(target.and_then(|piece| decode(piece).ok()));
                }
                _ => {}
            }
        }
    }
    match found.len() {
        0 => {
            Err("it has no return of its own: it never returns, or ends by jumping to another file")
        }
        1..=MAX_RETURNS => Ok(found),
        _ => Err("it has more than 128 return instructions"),
    }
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
        assert_eq!(returns(code, |address| (address == 0x10).then_some(cold)), Ok(vec![4, 0x11]));
        assert!(returns(Placed { address: 0, bytes: &[0xc3, 0x06] }, |_| None).is_err());
    }

    #[test]
    fn a_go_function_is_entered_after_its_stack_check() {
        // cmp rsp,[r14+16]; jbe +2; push rbp
        let code = Placed { address: 0, bytes: &[0x49, 0x3b, 0x66, 0x10, 0x76, 0x02, 0x55] };
        assert_eq!((entry(code, true), entry(code, false)), (Ok(6), Ok(0)));
    }
}
