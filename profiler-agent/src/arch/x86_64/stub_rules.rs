//! Unwind rules for the PLT, for which lld writes no `.eh_frame`.

use std::ops::Range;

use profiler_common::arch::{Rule, register};

use super::dwarf_rules;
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
