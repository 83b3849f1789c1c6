//! Finds where a function returns to, for one that can end in another file. It runs in a worker.
//!
//! The `ret` of such a call is out of reach, so the instruction after each direct call of the
//! function gets a probe.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Code, EncodingKind, FlowControl, Instruction, Register};

use super::returns::{Body, jump_target};
use crate::arch::probe_sites::{CallSites, MAX_CALL_PROBES};
use crate::elf::Placed;

/// The opcode of a direct call, which a 32-bit distance follows.
const CALL: u8 = 0xe8;

/// The kernel refuses the others, and may say so only once the file is mapped.
fn can_probe(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && !instruction.is_privileged()
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
        && !matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
}

/// The address and the target of whatever looks like a direct call. Many are parts of other instructions.
fn candidates(code: Placed<'_>) -> impl Iterator<Item = (u64, u64)> {
    let calls = code.bytes.windows(5).enumerate().filter(|(_, bytes)| bytes[0] == CALL);
    calls.map(move |(offset, bytes)| {
        let address = code.address.wrapping_add(offset as u64);
        let distance = i32::from_le_bytes([bytes[1], bytes[2], bytes[3], bytes[4]]);
        (address, address.wrapping_add(5).wrapping_add_signed(distance.into()))
    })
}

/// For each of `functions` that `segments` call. `around` gives the function at an address.
pub fn find<'a>(
    functions: &BTreeSet<u64>,
    segments: impl Iterator<Item = Placed<'a>>,
    around: impl Fn(u64) -> Option<Placed<'a>>,
) -> BTreeMap<u64, CallSites> {
    let mut found = BTreeMap::<u64, CallSites>::new();
    if functions.is_empty() {
        return found;
    }
    let calls = segments.flat_map(candidates).filter(|(_, target)| functions.contains(target));
    let callers = calls.filter_map(|(address, _)| around(address));
    for caller in BTreeMap::from_iter(callers.map(|caller| (caller.address, caller))).into_values()
    {
        let Ok(Body { instructions, .. }) = Body::of(caller, &around) else { continue };
        let mut jumps = BTreeMap::<u64, Vec<&Instruction>>::new();
        for (target, jump) in
            instructions.iter().filter_map(|jump| Some((jump_target(jump)?, jump)))
        {
            jumps.entry(target).or_default().push(jump);
        }
        let own = instructions.iter().take_while(|own| caller.range().contains(&own.ip()));
        for (call, next) in own.clone().zip(own.skip(1)) {
            if call.code() != Code::Call_rel32_64 || !functions.contains(&call.near_branch_target())
            {
                continue;
            }
            let jumps = jumps.get(&next.ip()).map_or(&[][..], Vec::as_slice);
            let sites = found.entry(call.near_branch_target()).or_default();
            if sites.probes() + jumps.len() < MAX_CALL_PROBES
                && can_probe(next)
                && jumps.iter().copied().all(can_probe)
            {
                sites.after.insert(next.ip());
                sites.around.extend(jumps.iter().map(|jump| jump.ip()));
            }
        }
    }
    // Two probes on one instruction run in no set order, and the one after a call does both jobs.
    for CallSites { after, around } in found.values_mut() {
        around.retain(|jump| !after.contains(jump));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the sites of a function that starts at 0x40.
    fn sites(bytes: &[u8]) -> (Vec<u64>, Vec<u64>) {
        let code = Placed { address: 0, bytes };
        let around = |address| code.range().contains(&address).then_some(code);
        let sites = find(&[0x40].into(), [code].into_iter(), around).remove(&0x40);
        let CallSites { after, around } = sites.unwrap_or_default();
        (Vec::from_iter(after), Vec::from_iter(around))
    }

    #[test]
    fn a_call_has_a_probe_after_it_and_on_each_jump_around_it() {
        // je +5; call 0x40; ret
        assert_eq!(sites(&[0x74, 0x05, 0xe8, 0x39, 0, 0, 0, 0xc3]), (vec![7], vec![0]));
    }

    #[test]
    fn what_only_looks_like_a_call_or_cannot_be_probed_has_none() {
        // mov rax, with the bytes of a call in its constant; ret
        assert_eq!(sites(&[0x48, 0xb8, 0xe8, 0x39, 0, 0, 0, 0, 0, 0, 0xc3]), (vec![], vec![]));
        // call 0x40; lock inc dword [rax]; ret
        assert_eq!(sites(&[0xe8, 0x3b, 0, 0, 0, 0xf0, 0xff, 0x00, 0xc3]), (vec![], vec![]));
        // call 0x40, with nothing after it
        assert_eq!(sites(&[0xe8, 0x3b, 0, 0, 0]), (vec![], vec![]));
    }
}
