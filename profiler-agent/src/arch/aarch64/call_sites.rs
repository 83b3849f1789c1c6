//! Finds where a function returns to, for one whose `ret` is out of reach. It runs in a worker.
//!
//! The link register then holds the address of the probed instruction. So a jump to that instruction is
//! not taken for a return, and needs no probe of its own.

use std::collections::{BTreeMap, BTreeSet};

use super::instructions::{Instruction, decode};
use crate::arch::probe_sites::{CallSites, MAX_CALL_PROBES};
use crate::elf::Placed;

/// For each of `functions` that `segments` call. `around` gives the function at an address.
pub fn find<'a>(
    functions: &BTreeSet<u64>,
    segments: impl Iterator<Item = Placed<'a>>,
    around: impl Fn(u64) -> Option<Placed<'a>>,
) -> BTreeMap<u64, CallSites> {
    let mut found = BTreeMap::<u64, CallSites>::new();
    for (address, instruction) in segments.filter(|_| !functions.is_empty()).flat_map(decode) {
        let Instruction::Call(Some(target)) = instruction else { continue };
        // Outside a function, it may be data.
        let caller = functions.contains(&target).then(|| around(address)).flatten();
        let rest =
            caller.and_then(|caller| caller.slice(address.checked_add(4)?..caller.range().end));
        if let Some((next, _)) =
            rest.and_then(|rest| decode(rest).next()).filter(|(_, next)| next.can_be_probed())
        {
            let sites = found.entry(target).or_default();
            sites.after.extend((sites.probes() < MAX_CALL_PROBES).then_some(next));
        }
    }
    found
}
