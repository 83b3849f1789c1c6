//! Translates `.eh_frame` into rules.

use std::ops::Range;

use anyhow::Result;
use gimli::{CfaRule, EhFrame, Operation, RegisterRule, UnwindExpression, X86_64};
use profiler_common::arch::{Rule, RuleKind, Slot, register};

use crate::elf::eh_frame::{EhFrames, Reader, Row};
use profiler_common::unwind::table::MAX_WORDS;

/// Appends (address, rule) to `rows`, and returns the address ranges that these cover.
pub fn translate(frames: &EhFrames, rows: &mut Vec<(u64, Rule)>) -> Result<Vec<Range<u64>>> {
    frames.translate(rows, |function, row, addresses, rows| {
        if function.is_signal_trampoline() {
            rows.push((addresses.start, Rule::SIGNAL));
        } else if let Some(pushed_from) = stub_push_offset(row, &frames.section) {
            stub_rows(addresses, pushed_from, rows);
        } else {
            rows.push((addresses.start, rule(row, &frames.section).unwrap_or(Rule::UNSUPPORTED)));
        }
    })
}

fn operations<'a>(
    expression: &UnwindExpression<usize>,
    section: &EhFrame<Reader<'a>>,
) -> Option<Vec<Operation<Reader<'a>>>> {
    const LONGEST_KNOWN: usize = 10;
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    std::iter::from_fn(|| operations.next().transpose())
        .take(LONGEST_KNOWN)
        .collect::<Result<_, _>>()
        .ok()
}

fn rule(row: &Row, section: &EhFrame<Reader>) -> Option<Rule> {
    use Operation::{Deref, PlusConstant, RegisterOffset};
    let number =
        |register: gimli::Register| u8::try_from(register.0).ok().filter(|number| *number < 16);
    let return_address = row.register(X86_64::RA);
    if return_address == Some(RegisterRule::Undefined) {
        return Some(Rule::ROOT);
    }
    let (kind, base, offset) = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => (RuleKind::OFFSET, *register, *offset),
        CfaRule::Expression(expression) => match operations(expression, section)?[..] {
            [RegisterOffset { register, offset, .. }] => (RuleKind::OFFSET, register, offset),
            [RegisterOffset { register, offset, .. }, Deref { .. }] => {
                (RuleKind::STORED, register, offset)
            }
            [RegisterOffset { register, offset, .. }, Deref { .. }, PlusConstant { value: 8 }] => {
                (RuleKind::STORED_SP, register, offset)
            }
            _ => return None,
        },
    };
    let slot = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => Slot::from_cfa(offset),
        Some(RegisterRule::Expression(expression)) => match operations(&expression, section)?[..] {
            [RegisterOffset { register: X86_64::RBP, offset, .. }] => Slot::from_bp(offset),
            _ => None,
        },
        _ => None,
    };
    // A register that cannot be restored matters only if some caller bases its frame on it.
    let [bp, bx] =
        [X86_64::RBP, X86_64::RBX].map(|register| slot(register).unwrap_or(Slot::UNCHANGED));
    let rule = Rule { kind, base: number(base)?, bp, bx, offset: offset.try_into().ok()? };
    match return_address? {
        RegisterRule::Offset(-8) => Some(rule),
        RegisterRule::Register(holder) if (kind, rule.base) == (RuleKind::OFFSET, register::SP) => {
            Some(Rule { kind: RuleKind::RETURN_IN_REGISTER, base: number(holder)?, ..rule })
        }
        _ => None,
    }
}

/// GNU ld describes all PLT stubs by one expression: `rsp + 8 + ((rip & 15) >= N) << 3`. This is N.
fn stub_push_offset(row: &Row, section: &EhFrame<Reader>) -> Option<u64> {
    use Operation::{And, Ge, UnsignedConstant};
    let CfaRule::Expression(expression) = row.cfa() else { return None };
    match operations(expression, section)?[..] {
        [
            _,
            _,
            UnsignedConstant { value: 15 },
            And,
            UnsignedConstant { value: value @ 1..16 },
            Ge,
            ..,
        ] => Some(value),
        _ => None,
    }
}

/// Each stub is 16 bytes long, and has pushed one word from `pushed_from` on.
pub fn stub_rows(stubs: Range<u64>, pushed_from: u64, rows: &mut Vec<(u64, Rule)>) {
    for stub in stubs.step_by(16).take(MAX_WORDS / 2) {
        rows.push((stub, Rule::offset(register::SP, 8)));
        rows.push((stub.wrapping_add(pushed_from), Rule::offset(register::SP, 16)));
    }
}
