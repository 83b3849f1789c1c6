//! Where the stubs of the PLT lead.

use super::instructions::{Instruction, decode};
use crate::arch::StubSlots;
use crate::elf::Placed;

/// A stub is `[bti c]; adrp x16; ldr x17, [x16, N]; add x16; [autia1716]; br x17`.
pub fn slots(code: Placed, _: &str) -> StubSlots {
    let (mut found, mut start, mut page, mut slot) = (Vec::new(), code.address, 0u64, None);
    for (address, instruction) in decode(code) {
        match instruction {
            Instruction::Page { into: 16, address } => page = address,
            Instruction::Load { from: 16, offset } => slot = Some(page.wrapping_add(offset)),
            Instruction::JumpThrough(_) => {
                let end = address.saturating_add(4);
                found.extend(slot.take().map(|slot| (slot, start..end)));
                start = end;
            }
            _ => {}
        }
    }
    found
}
