//! Chooses probes for a function that is called very often, and whose size may be unknown. It runs in a worker.

use std::collections::BTreeSet;

use super::instructions::{Instruction, decode};
use crate::arch::probe_sites::{HotSites, MAX_INSTRUCTIONS};
use crate::elf::Placed;

/// Follows every direct jump from the start. `code_from` gives the code at an address, as far as its function can reach.
pub fn sites<'a>(start: u64, code_from: impl Fn(u64) -> Option<Placed<'a>>) -> Option<HotSites> {
    let entry = super::returns::entry(code_from(start)?, false).ok()?;
    let (mut sites, mut seen, mut waiting) = (
        HotSites { entry, returns: Vec::new(), jumps_away: Vec::new() },
        BTreeSet::new(),
        vec![start],
    );
    while let Some(from) = waiting.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        for (address, instruction) in code_from(from)
            .into_iter()
            .flat_map(decode)
            .take_while(|(address, _)| seen.insert(*address))
        {
            match instruction {
                Instruction::Return { is_plain: true } => sites.returns.push(address),
                // No result of this function would be seen.
                Instruction::Return { .. } => return None,
                Instruction::Jump(target) if code_from(target).is_none() => {
                    sites.jumps_away.push(address)
                }
                _ => waiting.extend(instruction.jump_target()),
            }
            if !instruction.goes_on() {
                break;
            }
        }
    }
    Some(sites)
}
