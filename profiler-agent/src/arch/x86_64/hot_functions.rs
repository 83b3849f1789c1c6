//! Chooses probes for a function that is called very often, and whose size may be unknown. It runs in a worker.

use std::collections::BTreeSet;

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::returns::jump_target;
use crate::arch::probe_sites::{HotSites, MAX_INSTRUCTIONS};
use crate::elf::Placed;

/// A better place for the probe on the entry is sought among so many instructions.
const MAX_SKIPPED: usize = 12;
/// These must be as the caller left them when the probe on the entry runs.
const NEEDED: [Register; 5] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::RSP];

/// Follows every direct jump from the start. `code_from` gives the code at an address, as far as its function can reach.
pub fn sites<'a>(start: u64, code_from: impl Fn(u64) -> Option<Placed<'a>>) -> Option<HotSites> {
    let (mut instructions, mut seen, mut waiting) = (Vec::new(), BTreeSet::new(), vec![start]);
    while let Some(address) = waiting.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        let Some(code) = code_from(address) else { continue };
        for instruction in super::instructions(code) {
            // Zeros between functions read as this instruction.
            let is_padding = instruction.code() == Code::Add_rm8_r8;
            if instruction.is_invalid() || is_padding || !seen.insert(instruction.ip()) {
                break;
            }
            instructions.push(instruction);
            waiting.extend(jump_target(&instruction));
            if !goes_on(&instruction) {
                break;
            }
        }
    }
    let returns = instructions.iter().filter(|instruction| instruction.code() == Code::Retnq);
    let entry =
        cheap_entry(&instructions).or(super::returns::entry(code_from(start)?, false).ok())?;
    let jumps = instructions.iter().filter(|jump| {
        jump.is_jmp_short_or_near() && code_from(jump.near_branch_target()).is_none()
    });
    Some(HotSites {
        entry,
        returns: returns.map(Instruction::ip).collect(),
        jumps_away: jumps.map(Instruction::ip).collect(),
    })
}

fn goes_on(instruction: &Instruction) -> bool {
    use FlowControl::{Call, ConditionalBranch, IndirectCall, Next};
    matches!(instruction.flow_control(), Next | Call | IndirectCall | ConditionalBranch)
        && instruction.mnemonic() != Mnemonic::Hlt
}

/// The kernel emulates a push and a direct jump. It single-steps any other instruction, which takes a
/// second trap. So this is the first of those, if every call gets there once and with its arguments.
fn cheap_entry(instructions: &[Instruction]) -> Option<u64> {
    let targets = BTreeSet::from_iter(instructions.iter().filter_map(jump_target));
    let mut factory = InstructionInfoFactory::new();
    for (position, instruction) in instructions.iter().enumerate().take(MAX_SKIPPED) {
        if position > 0 && targets.contains(&instruction.ip()) {
            return None;
        }
        let is_plain_jump =
            instruction.is_jmp_short_or_near() || instruction.is_jcc_short_or_near();
        if instruction.code() == Code::Push_r64 || is_plain_jump {
            return Some(instruction.ip());
        }
        let spoils = factory.info(instruction).used_registers().iter().any(|used| {
            NEEDED.contains(&used.register().full_register())
                && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
        });
        if spoils || instruction.flow_control() != FlowControl::Next {
            return None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(bytes: &[u8]) -> (u64, Vec<u64>) {
        let code = Placed { address: 0, bytes };
        let HotSites { entry, returns, .. } =
            sites(0, |address| code.slice(address..bytes.len() as u64)).unwrap();
        (entry, returns)
    }

    #[test]
    fn the_entry_moves_to_a_jump_only_while_the_arguments_are_intact_and_no_loop_leads_there() {
        // test rdi,rdi; je +1; ret; ret
        assert_eq!(of(&[0x48, 0x85, 0xff, 0x74, 0x01, 0xc3, 0xc3]), (3, vec![5, 6]));
        // inc rdi; je +0; ret
        assert_eq!(of(&[0x48, 0xff, 0xc7, 0x74, 0x00, 0xc3]).0, 0);
        // test rdi,rdi; je to itself; ret
        assert_eq!(of(&[0x48, 0x85, 0xff, 0x74, 0xfe, 0xc3]).0, 0);
    }

    #[test]
    fn bytes_that_no_jump_reaches_get_no_probe() {
        // jmp +1; a byte of data that looks like ret; ret
        assert_eq!(of(&[0xeb, 0x01, 0xc3, 0xc3]).1, [3]);
    }
}
