//! Registers, unwind rules and the step for x86-64.

use bytemuck::{Pod, Zeroable};

use crate::unwind::interface::{Memory, Stop};

/// How far a call moves the stack pointer.
pub const RETURN_ADDRESS_BYTES: u64 = 8;

/// Bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;

/// From a thread's pointer to the address of glibc's vector of its thread-local blocks.
pub const THREAD_VECTOR: u16 = 8;

/// DWARF register numbers.
pub mod register {
    pub const BX: u8 = 3;
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
}

/// Offsets into the `ucontext_t` that the kernel pushes for a signal handler.
pub mod signal_frame {
    pub const ALTSTACK: u64 = 16;
    pub const ALTSTACK_SIZE: u64 = 32;
    pub const BP: u64 = 120;
    pub const BX: u64 = 128;
    pub const STACK_POINTER: u64 = 160;
    pub const INSTRUCTION_POINTER: u64 = 168;
}

const BX: usize = register::BX as usize;
const BP: usize = register::BP as usize;
const SP: usize = register::SP as usize;

/// Only `sp`, `bp` and `bx` are followed from frame to frame. Compilers base a frame on another
/// register only between calls, so the rest matter in the innermost frame alone.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    /// An address inside the current instruction. For a caller that is the return address minus
    /// one, since a call may be the last instruction of its function.
    pub code_address: u64,
    /// Non-zero once a step has been taken.
    pub unwound: u64,
    /// The general registers, by their DWARF numbers.
    pub general: [u64; 16],
}

impl Registers {
    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.general[SP]
    }

    #[inline(always)]
    pub fn frame_pointer(&self) -> u64 {
        self.general[BP]
    }

    /// Whether no step has been taken, so that all registers are as the thread has them.
    #[inline(always)]
    pub fn is_innermost(&self) -> bool {
        self.unwound == 0
    }

    #[inline(always)]
    pub fn set_sp(&mut self, sp: u64) {
        self.general[SP] = sp;
    }

    #[inline(always)]
    fn get(&self, number: u8) -> Result<u64, Stop> {
        const FOLLOWED: u64 = 1 << BX | 1 << BP | 1 << SP;
        let number = usize::from(number) & 15;
        if self.unwound != 0 && FOLLOWED >> number & 1 == 0 {
            return Err(Stop::Unsupported);
        }
        Ok(self.general[number])
    }
}

/// How a rule finds the canonical frame address (CFA): the caller's stack pointer.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuleKind(u8);

impl RuleKind {
    /// Nothing is known. The frame pointer is tried.
    pub const GUESS: Self = Self(0);
    pub const ROOT: Self = Self(1);
    /// CFA = base + offset.
    pub const OFFSET: Self = Self(2);
    /// CFA = *(base + offset), as in functions that realign the stack.
    pub const STORED: Self = Self(3);
    /// CFA = *(base + offset) + 8, as in hand-written code that saves the stack pointer.
    pub const STORED_SP: Self = Self(4);
    /// CFA = sp + offset, and the return address is in the base register, as in `vfork`.
    pub const RETURN_IN_REGISTER: Self = Self(5);
    /// The stack pointer is at a `ucontext_t`.
    pub const SIGNAL: Self = Self(6);
    pub const UNSUPPORTED: Self = Self(7);
}

/// Where a callee-saved register was put.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Slot(u8);

impl Slot {
    pub const UNCHANGED: Self = Self(0);
    pub const AT_FRAME_POINTER: Self = Self(Self::FROM_BP);
    const FROM_BP: u8 = 0x80;

    pub fn from_cfa(offset: i64) -> Option<Self> {
        Self::words_below(offset).filter(|words| *words != 0).map(Self)
    }

    pub fn from_bp(offset: i64) -> Option<Self> {
        Self::words_below(offset).map(|words| Self(Self::FROM_BP | words))
    }

    fn words_below(offset: i64) -> Option<u8> {
        u8::try_from(offset / -8).ok().filter(|words| offset % 8 == 0 && *words < Self::FROM_BP)
    }

    /// In an epilogue the rule still names a slot that has been popped. That may be out of reach,
    /// and then the register already holds the caller's value.
    #[inline(always)]
    fn restore(self, current: u64, cfa: u64, bp: u64, memory: &mut impl Memory) -> u64 {
        if self == Self::UNCHANGED {
            return current;
        }
        let base = if self.0 & Self::FROM_BP == 0 { cfa } else { bp };
        memory.read(base.wrapping_sub(8 * u64::from(self.0 & !Self::FROM_BP))).unwrap_or(current)
    }
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Rule {
    pub kind: RuleKind,
    pub base: u8,
    pub bp: Slot,
    pub bx: Slot,
    pub offset: i32,
}

impl Rule {
    pub const FRAME_POINTER: Self = Self { bp: Slot(2), ..Self::offset(register::BP, 16) };
    pub const GUESS: Self = Self { kind: RuleKind::GUESS, ..Self::FRAME_POINTER };
    /// The frame cannot be left.
    pub const NONE: Self = Self::offset(register::SP, 0);
    pub const ROOT: Self = Self::only(RuleKind::ROOT);
    pub const SIGNAL: Self = Self::only(RuleKind::SIGNAL);
    pub const UNSUPPORTED: Self = Self::only(RuleKind::UNSUPPORTED);

    pub const fn offset(base: u8, offset: i32) -> Self {
        Self { base, offset, ..Self::only(RuleKind::OFFSET) }
    }

    /// For a function that has pushed this many bytes since it was called.
    pub const fn after_pushing(bytes: i32) -> Self {
        Self::offset(register::SP, bytes.saturating_add(RETURN_ADDRESS_BYTES as i32))
    }

    /// The same rule, where the first thing that the function pushed was the frame pointer.
    pub const fn with_saved_frame_pointer(self) -> Self {
        Self { bp: Self::FRAME_POINTER.bp, ..self }
    }

    const fn only(kind: RuleKind) -> Self {
        Self { kind, base: 0, bp: Slot::UNCHANGED, bx: Slot::UNCHANGED, offset: 0 }
    }
}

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
            registers.unwound = 1;
            return Ok(());
        }
        RuleKind::SIGNAL => return leave_signal_frame(registers, memory),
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
        Some(address) => address,
    };
    registers.code_address = return_address - 1;
    registers.general[SP] = cfa;
    registers.general[BP] = caller_bp;
    registers.general[BX] = caller_bx;
    registers.unwound = 1;
    Ok(())
}

#[inline(always)]
fn leave_signal_frame(registers: &mut Registers, memory: &mut impl Memory) -> Result<(), Stop> {
    let context = registers.sp();
    let mut read = |offset| memory.read(context.wrapping_add(offset)).ok_or(Stop::Unreadable);
    let (bp, bx) = (read(signal_frame::BP)?, read(signal_frame::BX)?);
    let (sp, ip) = (read(signal_frame::STACK_POINTER)?, read(signal_frame::INSTRUCTION_POINTER)?);
    // The interrupted instruction has not run, so this is no return address.
    registers.code_address = ip;
    registers.general[SP] = sp;
    registers.general[BP] = bp;
    registers.general[BX] = bx;
    registers.unwound = 1;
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
        registers.unwound = 1;
        assert_eq!(after(Rule::offset(10, 0), registers, &[0, 0x500]), Err(Stop::Unsupported));
    }

    #[test]
    fn reaching_the_root_differs_from_running_out_of_memory() {
        assert_eq!(after(Rule::ROOT, at(0, 0), &[]), Err(Stop::Root));
        assert_eq!(after(Rule::offset(register::SP, 8), at(0, 0), &[]), Err(Stop::Unreadable));
    }
}
