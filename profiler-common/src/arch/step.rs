//! One step of a walk, for the rules of both architectures.

use super::frame::{BP, BX, Registers, Rule, RuleKind, SP, Slot, register, state};
use super::{SignalFrame, aarch64, x86_64};
use crate::unwind::interface::{Memory, Stop};

/// The BPF programs for x86-64 leave out what only arm64 needs.
const HAS_LINKED_RULES: bool = !cfg!(bpf_target_arch = "x86_64");

/// Moves `registers` to the caller's frame. On an error they are unchanged.
#[inline(always)]
pub fn step(rule: Rule, registers: &mut Registers, memory: &mut impl Memory) -> Result<(), Stop> {
    let (sp, bp) = (registers.sp(), registers.general[BP]);
    let offset = i64::from(rule.offset);
    let mut read = |address| memory.read(address).ok_or(Stop::Unreadable);
    let cfa = match rule.kind {
        RuleKind::OFFSET => registers.get(rule.base)?.wrapping_add_signed(offset),
        RuleKind::GUESS if bp < sp || bp % 8 != 0 => return Err(Stop::NoRule),
        RuleKind::GUESS => bp.wrapping_add(16),
        RuleKind::STORED | RuleKind::STORED_SP => {
            let stored = read(registers.get(rule.base)?.wrapping_add_signed(offset))?;
            stored.wrapping_add(if rule.kind == RuleKind::STORED { 0 } else { 8 })
        }
        RuleKind::RETURN_IN_REGISTER => {
            registers.code_address = registers.get(rule.base)?.wrapping_sub(1);
            registers.general[SP] = sp.wrapping_add_signed(offset);
            registers.state = state::UNWOUND;
            return Ok(());
        }
        RuleKind::SIGNAL => return leave_signal_frame(x86_64::SIGNAL_FRAME, registers, memory),
        RuleKind::LINKED if HAS_LINKED_RULES => return leave_linked_frame(rule, registers, memory),
        RuleKind::LINKED_SIGNAL if HAS_LINKED_RULES => {
            return leave_signal_frame(aarch64::SIGNAL_FRAME, registers, memory);
        }
        RuleKind::ROOT => return Err(Stop::Root),
        _ => return Err(Stop::Unsupported),
    };
    // A frame that is based on a saved register may be on another stack, above or below this one.
    if cfa == sp {
        return Err(Stop::NoRule);
    }
    let caller_bx = rule.bx.restore(registers.general[BX], cfa, bp, memory);
    let caller_bp = rule.bp.restore(bp, cfa, bp, memory);
    let return_address = match memory.read(cfa.wrapping_sub(8)) {
        None if rule.kind != RuleKind::GUESS => return Err(Stop::Unreadable),
        None | Some(0) => return Err(Stop::NoRule),
        Some(address) if HAS_LINKED_RULES => registers.without_signature(address),
        Some(address) => address,
    };
    registers.code_address = return_address.wrapping_sub(1);
    registers.general[SP] = cfa;
    registers.general[BP] = caller_bp;
    registers.general[BX] = caller_bx;
    registers.state = if HAS_LINKED_RULES && rule.base == register::BP {
        state::SP_IN_DOUBT
    } else {
        state::UNWOUND
    };
    Ok(())
}

#[inline(always)]
fn leave_linked_frame(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), Stop> {
    let (mut base, bp) = (registers.get(rule.base)?, registers.general[BP]);
    let cfa_from = |base: u64| base.wrapping_add_signed(rule.offset.into());
    let place = |slot: Slot, base| slot.linked_address(base, cfa_from(base));
    let saves_both =
        rule.bp != Slot::UNCHANGED && place(rule.bx, base) == place(rule.bp, base).wrapping_add(8);
    if registers.state == state::SP_IN_DOUBT && rule.base == register::SP && saves_both {
        // The frame pointer points to that pair, which tells where the frame really is.
        base = base.wrapping_add(bp.wrapping_sub(place(rule.bp, base)));
    }
    let signed = match rule.bx {
        Slot::UNCHANGED if matches!(registers.state, state::INNERMOST | state::INTERRUPTED) => {
            registers.general[BX]
        }
        Slot::UNCHANGED => return Err(Stop::NoRule),
        saved => memory.read(place(saved, base)).ok_or(Stop::Unreadable)?,
    };
    registers.code_address =
        registers.without_signature(signed).checked_sub(1).ok_or(Stop::NoRule)?;
    if rule.bp != Slot::UNCHANGED {
        registers.general[BP] = memory.read(place(rule.bp, base)).unwrap_or(bp);
    }
    registers.general[SP] = cfa_from(base);
    registers.state = state::UNWOUND;
    Ok(())
}

#[inline(always)]
fn leave_signal_frame(
    frame: SignalFrame,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), Stop> {
    let context = registers.sp().wrapping_add(frame.context);
    let mut read = |offset| memory.read(context.wrapping_add(offset)).ok_or(Stop::Unreadable);
    let (bp, bx) = (read(frame.bp)?, read(frame.bx)?);
    let (sp, ip) = (read(frame.stack_pointer)?, read(frame.instruction_pointer)?);
    // The interrupted instruction has not run, so this is no return address.
    registers.code_address = ip;
    registers.general[SP] = sp;
    registers.general[BP] = bp;
    registers.general[BX] = bx;
    registers.state = state::INTERRUPTED;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stack that starts at address 0.
    struct Stack<'a>(&'a [u64]);

    impl Memory for Stack<'_> {
        fn read(&mut self, address: u64) -> Option<u64> {
            self.0.get(usize::try_from(address / 8).ok()?).copied()
        }
    }

    fn at(sp: u64, bp: u64) -> Registers {
        let mut registers = Registers::default();
        (registers.general[SP], registers.general[BP]) = (sp, bp);
        registers
    }

    fn after(rule: Rule, mut registers: Registers, stack: &[u64]) -> Result<[u64; 3], Stop> {
        step(rule, &mut registers, &mut Stack(stack))?;
        Ok([registers.code_address, registers.sp(), registers.general[BP]])
    }

    #[test]
    fn a_caller_is_looked_up_inside_its_call_instruction() {
        let rule = Rule::offset(register::SP, 16);
        assert_eq!(after(rule, at(0, 77), &[0, 0x500]), Ok([0x4ff, 16, 77]));
    }

    #[test]
    fn a_guess_follows_only_a_plausible_frame_pointer() {
        let stack = [0, 0, 48, 0x500];
        assert_eq!(after(Rule::GUESS, at(8, 16), &stack), Ok([0x4ff, 32, 48]));
        for bp in [0, 17, 4096] {
            assert_eq!(after(Rule::GUESS, at(8, bp), &stack), Err(Stop::NoRule));
        }
    }

    #[test]
    fn a_realigned_frame_stores_its_cfa_below_the_frame_pointer() {
        let bp = Slot::from_bp(0).unwrap();
        let rule = Rule { kind: RuleKind::STORED, bp, ..Rule::offset(register::BP, -8) };
        assert_eq!(after(rule, at(0, 16), &[0, 48, 99, 0, 0, 0x500]), Ok([0x4ff, 48, 99]));
    }

    #[test]
    fn a_signal_frame_resumes_at_the_interrupted_instruction() {
        let mut stack = [0; 22];
        (stack[15], stack[20], stack[21]) = (0x9010, 0x9000, 0x500);
        assert_eq!(after(Rule::SIGNAL, at(0, 0), &stack), Ok([0x500, 0x9000, 0x9010]));
    }

    #[test]
    fn a_scratch_register_is_believed_only_in_the_innermost_frame() {
        let mut registers = at(0, 0);
        registers.general[10] = 16;
        assert_eq!(after(Rule::offset(10, 0), registers, &[0, 0x500]), Ok([0x4ff, 16, 0]));
        registers.state = state::UNWOUND;
        assert_eq!(after(Rule::offset(10, 0), registers, &[0, 0x500]), Err(Stop::Unsupported));
    }

    #[test]
    fn the_link_register_is_believed_once_and_without_its_signature() {
        let mut registers = Registers { signature_bits: 16, ..at(0, 7) };
        registers.general[BX] = 0x002a_0000_0000_0500;
        assert_eq!(step(aarch64::AT_ENTRY, &mut registers, &mut Stack(&[])), Ok(()));
        assert_eq!(registers.code_address, 0x4ff);
        assert_eq!(after(aarch64::AT_ENTRY, registers, &[]), Err(Stop::NoRule));
    }

    #[test]
    fn after_a_step_by_the_frame_pointer_the_next_frame_is_found_by_its_own() {
        // Each frame has 32 bytes, with the frame pointer and the return address at the bottom.
        let (stack, mut registers) = ([32, 0x500, 0, 0, 99, 0x600, 0, 0], at(0, 0));
        step(Rule::GUESS, &mut registers, &mut Stack(&stack)).unwrap();
        let rule = aarch64::linked(register::SP, 32, Some(-32), Some(-24)).unwrap();
        assert_eq!(after(rule, registers, &stack), Ok([0x5ff, 64, 99]));
    }

    #[test]
    fn reaching_the_root_differs_from_running_out_of_memory() {
        assert_eq!(after(Rule::ROOT, at(0, 0), &[]), Err(Stop::Root));
        assert_eq!(after(Rule::offset(register::SP, 8), at(0, 0), &[]), Err(Stop::Unreadable));
    }
}
