//! Derives rules from machine code that has no `.eh_frame`, by following what it does to the stack.
//!
//! That is the vDSO, the PLT, musl, the start files of every C program, and some hand-written assembly.

use std::collections::{BTreeMap, BTreeSet};

use profiler_common::arch::aarch64::{SIGNAL, linked};
use profiler_common::arch::{Rule, register};

use super::instructions::{FP, Instruction, LINK, SP, decode, words};
use crate::arch::Rows;
use crate::elf::Placed;

/// `mov x8, #139; svc #0`, which calls `rt_sigreturn`.
const SIGNAL_RETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];

/// What is known before an instruction runs. Places are offsets from the CFA.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame {
    sp: Option<i64>,
    /// Where x29 points, if it is the frame pointer.
    fp: Option<i64>,
    saved_fp: Option<i64>,
    saved_link: Option<i64>,
    is_root: bool,
}

impl Frame {
    const ENTRY: Self =
        Self { sp: Some(0), fp: None, saved_fp: None, saved_link: None, is_root: false };
    const ROOT: Self = Self { is_root: true, ..Self::ENTRY };

    fn rule(self) -> Rule {
        let based = |base, place: i64| {
            linked(base, (-place).try_into().ok()?, self.saved_fp, self.saved_link)
        };
        let found = match self {
            Self { is_root: true, .. } => Some(Rule::ROOT),
            Self { sp: Some(place @ ..=0), .. } => based(register::SP, place),
            Self { fp: Some(place), .. } => based(register::BP, place),
            _ => None,
        };
        found.unwrap_or(Rule::GUESS)
    }

    fn after(mut self, instruction: Instruction) -> Self {
        let moved = |place: Option<i64>, by: i64| {
            place?.checked_add(by).filter(|place| place.unsigned_abs() < 1 << 31)
        };
        match instruction {
            Instruction::Add { into: SP, from: SP, value } => self.sp = moved(self.sp, value),
            Instruction::Add { into: SP, from: FP, value } => self.sp = moved(self.fp, value),
            Instruction::Add { into: SP, .. } | Instruction::SetSp => self.sp = None,
            Instruction::Add { into: FP, from: SP, value } => self.fp = moved(self.sp, value),
            Instruction::Transfer { is_load, registers, offset, step } => {
                for (number, place) in registers
                    .into_iter()
                    .zip([offset, offset + 8].map(|offset| moved(self.sp, offset)))
                {
                    let saved = match number {
                        Some(FP) => &mut self.saved_fp,
                        Some(LINK) => &mut self.saved_link,
                        _ => continue,
                    };
                    *saved = if is_load {
                        saved.filter(|saved| Some(*saved) != place)
                    } else {
                        saved.or(place)
                    };
                }
                self.fp = self.fp.filter(|_| self.saved_fp.is_some());
                self.sp = moved(self.sp, step);
            }
            _ => {}
        }
        self
    }
}

pub fn infer(code: Placed, functions: &BTreeSet<u64>, program_entry: Option<u64>, rows: &mut Rows) {
    let instructions = Vec::from_iter(decode(code));
    let called = instructions
        .iter()
        .filter_map(|(_, call)| if let Instruction::Call(target) = call { *target } else { None });
    let starts = BTreeSet::from_iter(called.chain(functions.range(code.range()).copied()));
    let (mut at_jumps, mut found) = (BTreeMap::new(), Rows::new());
    // The second pass knows the frames at the targets of jumps that go back.
    for _ in 0..2 {
        found.clear();
        // The second is the frame at the last jump through a table, whose targets are not known.
        let (mut before, mut at_switch) = (None, Frame::ENTRY);
        for &(address, instruction) in &instructions {
            let opens_frame = matches!(
                instruction,
                Instruction::Transfer { step: ..0, .. }
                    | Instruction::Add { into: SP, from: SP, value: ..0 }
            );
            let is_start = starts.contains(&address)
                || before.is_none() && opens_frame && !at_jumps.contains_key(&address);
            if is_start {
                (before, at_switch) = (Some(Frame::ENTRY), Frame::ENTRY);
            }
            let mut frame = before.or(at_jumps.get(&address).copied()).unwrap_or(at_switch);
            // A call overwrites the link register, so code that has not saved it has nothing to return to.
            let never_returns = matches!(instruction, Instruction::Call(_))
                && frame.saved_link.is_none()
                && frame.sp >= Some(0);
            if Some(address) == program_entry || never_returns {
                frame = Frame::ROOT;
            }
            if found.last().is_none_or(|(_, last)| *last != frame.rule()) {
                found.push((address, frame.rule()));
            }
            if let Some(target) = instruction
                .jump_target()
                .filter(|_| before.is_some() || at_jumps.contains_key(&address))
            {
                at_jumps.entry(target).or_insert(frame);
            }
            if let Instruction::JumpThrough(..16 | 18..) = instruction {
                at_switch = frame;
            }
            before = instruction.goes_on().then(|| frame.after(instruction));
        }
    }
    rows.append(&mut found);
    let words = Vec::from_iter(words(code));
    for [(address, _), _] in
        words.array_windows().filter(|pair| pair.map(|(_, word)| word) == SIGNAL_RETURN)
    {
        // A handler's caller is looked up one byte before its return address.
        rows.extend([address.wrapping_sub(1), *address].map(|address| (address, SIGNAL)));
        rows.push((address.wrapping_add(8), Frame::ENTRY.rule()));
    }
}

#[cfg(test)]
mod tests {
    use profiler_common::arch::aarch64::AT_ENTRY;

    use super::super::instructions::assemble;
    use super::*;

    fn rules(words: &[u32]) -> Vec<Rule> {
        let mut rows = Rows::new();
        infer(Placed { address: 0, bytes: &assemble(words) }, &[0].into(), None, &mut rows);
        rows.sort_by_key(|(address, _)| *address);
        let at = |index: usize| {
            rows.iter().rfind(|(address, _)| *address <= 4 * index as u64).unwrap().1
        };
        (0..words.len()).map(at).collect()
    }

    #[test]
    fn code_after_an_early_return_has_the_frame_of_the_jump_that_leads_there() {
        // stp x29, x30, [sp, #-48]!; cbz x0, +12; ldp x29, x30, [sp], #48; ret; bl .
        let framed = linked(register::SP, 48, Some(-48), Some(-40)).unwrap();
        let found = rules(&[0xa9bd_7bfd, 0xb400_0060, 0xa8c3_7bfd, 0xd65f_03c0, 0x9400_1000]);
        assert_eq!(found, [AT_ENTRY, framed, framed, AT_ENTRY, framed]);
    }

    #[test]
    fn a_call_with_no_saved_link_starts_a_stack_and_sigreturn_is_a_signal_frame() {
        // blr x1; ret; and the two instructions of sigreturn
        let found = rules(&[0xd63f_0020, 0xd65f_03c0, SIGNAL_RETURN[0], SIGNAL_RETURN[1]]);
        assert_eq!([found[0], found[2], found[3]], [Rule::ROOT, SIGNAL, SIGNAL]);
    }
}
