//! Derives rules from machine code that has no `.eh_frame`, by following what it does to the stack.
//!
//! That is all of musl, the start files of every C program, the loader's entry point, and much
//! hand-written assembly. None of these keeps a frame pointer.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_common::arch::{Rule, Slot, register};

use crate::elf::Placed;

const SYS_RT_SIGRETURN: u64 = 15;

/// What is known before an instruction runs. Distances are in bytes below the CFA.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame {
    sp: Option<i32>,
    /// Where `rbp` points, if it is the frame pointer.
    bp: Option<i32>,
    saved_bp: Option<i32>,
    saved_bx: Option<i32>,
    is_root: bool,
}

impl Frame {
    const ENTRY: Self =
        Self { sp: Some(8), bp: None, saved_bp: None, saved_bx: None, is_root: false };
    const ROOT: Self = Self { is_root: true, ..Self::ENTRY };

    fn rule(self) -> Rule {
        let slot = |saved: Option<i32>| {
            saved.and_then(|below| Slot::from_cfa(-i64::from(below))).unwrap_or(Slot::UNCHANGED)
        };
        let based = |base, offset| Rule {
            bp: slot(self.saved_bp),
            bx: slot(self.saved_bx),
            ..Rule::offset(base, offset)
        };
        match self {
            Self { is_root: true, .. } => Rule::ROOT,
            Self { bp: Some(below @ 8..), .. } => based(register::BP, below),
            Self { sp: Some(below @ 8..), .. } => based(register::SP, below),
            _ => Rule::GUESS,
        }
    }

    fn after(mut self, instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let lowered =
            |from: Option<i32>, by: i64| i32::try_from(i64::from(from?).checked_add(by)?).ok();
        let operand = |index| match instruction.try_op_kind(index) {
            Ok(OpKind::Register) => instruction.op_register(index).full_register(),
            _ => Register::None,
        };
        let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
        match (instruction.mnemonic(), operand(0), operand(1)) {
            (Call | Ret | Cmp | Test, ..) => {}
            (Leave, ..) => {
                self = Self { sp: lowered(self.bp, -8), bp: None, saved_bp: None, ..self }
            }
            (Push | Pushfq, pushed, _) => {
                self.sp = lowered(self.sp, 8);
                match pushed {
                    Register::RBP => self.saved_bp = self.saved_bp.or(self.sp),
                    Register::RBX => self.saved_bx = self.saved_bx.or(self.sp),
                    _ => {}
                }
            }
            (Pop | Popfq, popped, _) => {
                match popped {
                    Register::RBP if self.saved_bp == self.sp || self.sp.is_none() => {
                        (self.sp, self.bp, self.saved_bp) = (self.saved_bp, None, None);
                    }
                    Register::RBX if self.saved_bx == self.sp => self.saved_bx = None,
                    _ => {}
                }
                self.sp = lowered(self.sp, -8);
            }
            (Sub, Register::RSP, _) => self.sp = constant.and_then(|by| lowered(self.sp, by)),
            (Add, Register::RSP, _) => {
                self.sp = constant.and_then(|by| lowered(self.sp, by.wrapping_neg()))
            }
            (Mov, Register::RSP, Register::RBP) => self.sp = self.bp,
            (Mov, Register::RBP, Register::RSP) => self.bp = self.sp,
            (Lea, Register::RSP, _) => {
                let from = match (instruction.memory_base(), instruction.memory_index()) {
                    (Register::RSP, Register::None) => self.sp,
                    (Register::RBP, Register::None) => self.bp,
                    _ => None,
                };
                self.sp =
                    lowered(from, (instruction.memory_displacement64() as i64).wrapping_neg());
            }
            (_, Register::RSP, _) => self.sp = None,
            (_, Register::RBP, _) => self.bp = None,
            _ => {}
        }
        self
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn decode(code: Placed) -> Vec<Instruction> {
    super::instructions(code).collect()
}

/// Appends (address, rule) to `rows`. `functions` holds the addresses of known function symbols,
/// and `program_entry` the address at which a process starts.
pub fn infer(
    code: Placed,
    functions: &BTreeSet<u64>,
    program_entry: Option<u64>,
    rows: &mut Vec<(u64, Rule)>,
) {
    let instructions = decode(code);
    let referred_to = instructions.iter().filter_map(|instruction| match instruction.mnemonic() {
        Mnemonic::Call if instruction.is_call_near() => Some(instruction.near_branch_target()),
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
            Some(instruction.ip_rel_memory_address())
        }
        _ => None,
    });
    let entries: BTreeSet<u64> =
        referred_to.chain(functions.range(code.range()).copied()).collect();
    // The frame at the target of each forward jump that has been seen.
    let mut ahead = BTreeMap::new();
    // The frame at the last jump through a table in this function.
    let mut at_switch = None;
    // `None` after an instruction that does not fall through.
    let mut current = None;
    for (index, instruction) in instructions.iter().enumerate() {
        let address = instruction.ip();
        if instruction.is_invalid() {
            rows.push((address, Rule::GUESS));
            current = None;
            continue;
        }
        if is_sigreturn(&instructions[index..]) {
            // A handler returns here, and callers are looked up one byte early.
            rows.push((address.saturating_sub(1), Rule::SIGNAL));
            current = None;
            continue;
        }
        if index > 0 && is_sigreturn(&instructions[index - 1..]) {
            continue;
        }
        let jumped_to = ahead.remove(&address);
        let frame = if Some(address) == program_entry || starts_a_thread(&instructions[..=index]) {
            Frame::ROOT
        } else if entries.contains(&address) {
            at_switch = None;
            Frame::ENTRY
        } else if let Some(frame) = jumped_to.or(current) {
            frame
        } else if is_padding(instruction) {
            continue;
        } else {
            // Only a jump from below or through a table leads here, or it is a new function.
            let next_entry = entries.range(address..).next().copied().unwrap_or(u64::MAX);
            let same_function = ahead.range(address..next_entry).next().map(|(_, frame)| *frame);
            at_switch.or(same_function).unwrap_or(Frame::ENTRY)
        };
        if rows.last().is_none_or(|(_, last)| *last != frame.rule()) || current.is_none() {
            rows.push((address, frame.rule()));
        }
        let next = frame.after(instruction);
        let flow = instruction.flow_control();
        match flow {
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                ahead.entry(instruction.near_branch_target()).or_insert(next);
            }
            FlowControl::IndirectBranch if next.sp != Frame::ENTRY.sp && !next.is_root => {
                at_switch = Some(next)
            }
            _ => {}
        }
        let ends = matches!(
            flow,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
        ) || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Ud2);
        current = (!ends).then_some(next);
    }
}

fn is_sigreturn(code: &[Instruction]) -> bool {
    matches!(code, [load, call, ..] if call.mnemonic() == Mnemonic::Syscall
        && load.mnemonic() == Mnemonic::Mov
        && load.op0_register().full_register() == Register::RAX
        && load.try_immediate(1).is_ok_and(|number| number == SYS_RT_SIGRETURN))
}

/// The child's side of `clone` marks the outermost frame as the ABI says: it clears `rbp`.
fn starts_a_thread(code: &[Instruction]) -> bool {
    matches!(code, [.., call, _, _, clear] if call.mnemonic() == Mnemonic::Syscall
        && clear.mnemonic() == Mnemonic::Xor
        && [clear.op0_register(), clear.op1_register()] == [Register::EBP; 2])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rules(bytes: &[u8]) -> Vec<(u64, Rule)> {
        let mut rows = Vec::new();
        infer(Placed { address: 0x100, bytes }, &BTreeSet::new(), None, &mut rows);
        rows.iter().map(|(address, rule)| (address.wrapping_sub(0x100), *rule)).collect()
    }

    #[test]
    fn a_block_after_a_return_has_the_frame_of_the_jump_to_it() {
        // sub rsp,24; je 11; add rsp,24; ret; 11: ud2; 13: ret
        let rows =
            rules(&[0x48, 0x83, 0xec, 24, 0x74, 5, 0x48, 0x83, 0xc4, 24, 0xc3, 0x0f, 0x0b, 0xc3]);
        let offsets = Vec::from_iter(rows.iter().map(|(address, rule)| (*address, rule.offset)));
        assert_eq!(offsets, [(0, 8), (4, 32), (10, 8), (11, 32), (13, 8)]);
    }

    #[test]
    fn a_realigned_stack_is_followed_by_its_frame_pointer() {
        // push rbp; mov rbp,rsp; and rsp,-64; leave; ret
        let rows = rules(&[0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xe4, 0xc0, 0xc9, 0xc3]);
        assert_eq!(rows[2..], [(4, Rule::FRAME_POINTER), (9, Rule::offset(register::SP, 8))]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_bytes_give_rows_only_for_themselves(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
            // The row of a signal trampoline is one byte before it.
            prop_assert!(rules(&bytes).iter().all(|(offset, _)| offset.wrapping_add(1) <= bytes.len() as u64));
        }
    }
}
