//! The stubs of the PLT: where each leads, and their unwind rules, which lld does not write.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction};
use profiler_common::arch::{Rule, register};

use super::dwarf_rules;
use crate::arch::StubSlots;
use crate::elf::Placed;

/// Appends (address, rule) to `rows`.
pub fn append(stubs: Placed, rows: &mut Vec<(u64, Rule)>) {
    const PUSH_FROM_GOT: [u8; 2] = [0xff, 0x35];
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let Range { start, end } = stubs.range();
    if !stubs.bytes.starts_with(&PUSH_FROM_GOT) {
        rows.push((start, Rule::offset(register::SP, 8)));
        return;
    }
    // Lazy stubs push a word and jump to a first entry, which pushes another.
    rows.push((start, Rule::offset(register::SP, 16)));
    rows.push((start.wrapping_add(6), Rule::offset(register::SP, 24)));
    let pushed_from = if stubs.bytes.get(16..20) == Some(&ENDBR64) { 9 } else { 11 };
    dwarf_rules::stub_rows(start.saturating_add(16)..end, pushed_from, rows);
}

pub fn slots(code: Placed, section: &str) -> StubSlots {
    let stub_bytes = if section == ".plt.got" { 8 } else { 16 };
    let jumps = super::instructions(code).filter(|jump| {
        jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand()
    });
    let slot = |jump: Instruction| {
        let start = jump.ip() & !(stub_bytes - 1);
        (jump.ip_rel_memory_address(), start..start.saturating_add(stub_bytes).max(jump.next_ip()))
    };
    jumps.map(slot).collect()
}

pub fn only_jump(code: Placed) -> Option<u64> {
    Some(
        super::instructions(code)
            .take(2)
            .find(Instruction::is_jmp_short_or_near)?
            .near_branch_target(),
    )
}
