//! Chooses the instructions of a user function on which to put probes. It runs in a worker.
//!
//! As on x86-64, each `ret` gets a plain probe, and the return address is never replaced.

use std::collections::BTreeSet;

use super::instructions::{Instruction, SP, decode};
use crate::arch::probe_sites::{Exits, MAX_PIECES, MAX_RETURNS, TOO_MANY_RETURNS};
use crate::elf::Placed;

/// Go's check for room on the stack ends within this many instructions of the start.
const STACK_CHECK_INSTRUCTIONS: usize = 8;

/// Where a call is first certain, with the stack and the link register still as the caller left them.
pub fn entry(code: Placed, has_stack_check: bool) -> Result<u64, &'static str> {
    let instructions = Vec::from_iter(decode(code).take(2 * STACK_CHECK_INSTRUCTIONS));
    let keeps_stack = |(_, instruction): &&(u64, Instruction)| {
        instruction.goes_on()
            && !matches!(
                instruction,
                Instruction::Transfer { .. }
                    | Instruction::Add { into: SP, .. }
                    | Instruction::Call(_)
            )
    };
    // A Go function that has to grow its stack starts over. Its check begins by loading the limit from `g`.
    let has_check = has_stack_check
        && matches!(instructions.first(), Some((_, Instruction::Load { from: 28, .. })));
    let check =
        instructions.iter().take(STACK_CHECK_INSTRUCTIONS).take_while(keeps_stack).enumerate();
    let last =
        check.filter(|(_, (_, jump))| has_check && matches!(jump, Instruction::JumpIf(_))).last();
    let mut rest = instructions.iter().skip(last.map_or(0, |(position, _)| position + 1));
    let first = rest.find(|(_, instruction)| *instruction != Instruction::System);
    first
        .filter(|(_, first)| first.can_be_probed())
        .map(|(address, _)| *address)
        .ok_or("it starts with instructions that cannot be probed")
}

/// `around` gives the function at an address.
pub fn exits<'a>(
    code: Placed<'a>,
    around: impl Fn(u64) -> Option<Placed<'a>>,
) -> Result<Exits, &'static str> {
    let (mut exits, mut seen, mut waiting) = (
        Exits { returns: Vec::new(), jumps_away: false },
        BTreeSet::from([code.address]),
        vec![code],
    );
    while let Some(piece) = waiting.pop() {
        for (address, instruction) in decode(piece) {
            match instruction {
                Instruction::Return { is_plain: true } => exits.returns.push(address),
                // Compilers make tail calls through these two registers, and switches through others.
                Instruction::Return { .. } | Instruction::JumpThrough(16 | 17) => {
                    exits.jumps_away = true
                }
                Instruction::Jump(target) | Instruction::JumpIf(target)
                    if !piece.range().contains(&target) =>
                {
                    match around(target) {
                        Some(next) if seen.contains(&next.address) => {}
                        Some(next) if seen.len() <= MAX_PIECES && seen.insert(next.address) => {
                            waiting.push(next)
                        }
                        _ => exits.jumps_away = true,
                    }
                }
                _ => {}
            }
        }
    }
    exits.jumps_away |= exits.returns.is_empty()
        && decode(code).any(|(_, jump)| matches!(jump, Instruction::JumpThrough(_)));
    if exits.returns.len() > MAX_RETURNS { Err(TOO_MANY_RETURNS) } else { Ok(exits) }
}

/// The addresses that an IFUNC's resolver may choose from, among other things that it loads.
pub fn loaded_addresses(resolver: Placed) -> Vec<u64> {
    let mut pages = [None::<u64>; 32];
    let loaded = decode(resolver).filter_map(|(_, instruction)| match instruction {
        Instruction::Page { into, address } => pages[usize::from(into)].replace(address).and(None),
        Instruction::Add { from, value, .. } => {
            Some(pages[usize::from(from)]?.wrapping_add_signed(value))
        }
        _ => None,
    });
    loaded.collect()
}

#[cfg(test)]
mod tests {
    use super::super::instructions::assemble;
    use super::*;

    #[test]
    fn a_return_that_checks_a_signature_gets_no_probe() {
        // cbz x0, +8; ret; retaa
        let bytes = assemble(&[0xb400_0040, 0xd65f_03c0, 0xd65f_0bff]);
        assert_eq!(
            exits(Placed { address: 0, bytes: &bytes }, |_| None),
            Ok(Exits { returns: vec![4], jumps_away: true })
        );
    }

    #[test]
    fn a_function_that_can_grow_its_stack_is_entered_after_its_stack_check() {
        // ldr x16, [x28, #16]; cmp sp, x16; b.ls +64; str x30, [sp, #-16]!
        let bytes = assemble(&[0xf940_0b90, 0xeb30_63ff, 0x5400_0209, 0xf81f_0ffe]);
        assert_eq!(
            [true, false].map(|has_check| entry(Placed { address: 0, bytes: &bytes }, has_check)),
            [Ok(12), Ok(0)]
        );
    }
}
