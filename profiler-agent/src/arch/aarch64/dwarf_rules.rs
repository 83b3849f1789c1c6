//! Translates `.eh_frame` into rules.

use std::ops::Range;

use anyhow::Result;
use gimli::{AArch64, CfaRule, RegisterRule};
use profiler_common::arch::Rule;
use profiler_common::arch::aarch64::{SIGNAL, linked, position};

use crate::arch::Rows;
use crate::elf::eh_frame::{EhFrames, Row};

pub fn translate(frames: &EhFrames, rows: &mut Rows) -> Result<Vec<Range<u64>>> {
    frames.translate(rows, |function, row, addresses, rows| {
        let is_plain = function.cie().return_address_register() == AArch64::X30;
        let found = if function.is_signal_trampoline() {
            Some(SIGNAL)
        } else {
            rule(row).filter(|_| is_plain)
        };
        rows.push((addresses.start, found.unwrap_or(Rule::UNSUPPORTED)));
    })
}

/// Whether the return address is signed does not matter, since the walk clears those bits of each.
fn rule(row: &Row) -> Option<Rule> {
    let link = match row.register(AArch64::X30) {
        Some(RegisterRule::Undefined) => return Some(Rule::ROOT),
        Some(RegisterRule::Offset(offset)) => Some(offset),
        None | Some(RegisterRule::SameValue) => None,
        Some(_) => return None,
    };
    let CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let frame_pointer = if let Some(RegisterRule::Offset(offset)) = row.register(AArch64::X29) {
        Some(offset)
    } else {
        None
    };
    linked(position(register.0)?, (*offset).try_into().ok()?, frame_pointer, link)
}
