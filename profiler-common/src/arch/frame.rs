//! The registers that a walk follows, and the rules by which it leaves a frame.
//!
//! Both architectures use these types, so a recording of one can be walked on the other.

use bytemuck::{Pod, Zeroable};

use crate::unwind::interface::{Memory, Stop};

/// Positions in [`Registers::general`].
pub mod register {
    /// A second register that a caller's frame may need: RBX on x86-64, and the link register on arm64.
    pub const BX: u8 = 3;
    /// The frame pointer.
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
}

/// Which registers can be believed.
pub(super) mod state {
    pub const INNERMOST: u32 = 0;
    pub const UNWOUND: u32 = 1;
    /// A signal frame has restored the link register.
    pub const INTERRUPTED: u32 = 2;
    /// The last step went by the frame pointer. On arm64 that need not be at the top of its frame, so the
    /// stack pointer may be too low.
    pub const SP_IN_DOUBT: u32 = 3;
}

pub(super) const BX: usize = register::BX as usize;
pub(super) const BP: usize = register::BP as usize;
pub(super) const SP: usize = register::SP as usize;

/// Only `sp`, `bp` and `bx` are followed from frame to frame. Compilers base a frame on another
/// register only between calls, so the rest matter in the innermost frame alone.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    /// An address inside the current instruction. For a caller that is the return address minus
    /// one, since a call may be the last instruction of its function.
    pub code_address: u64,
    /// Zero until a step has been taken.
    pub state: u32,
    /// So many high bits of a return address may hold a signature. It is zero on x86-64.
    pub signature_bits: u32,
    /// On x86-64 all general registers, by their DWARF numbers. On arm64, see [`super::aarch64::KEPT`].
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
        self.state == state::INNERMOST
    }

    #[inline(always)]
    pub fn set_sp(&mut self, sp: u64) {
        self.general[SP] = sp;
    }

    #[inline(always)]
    pub fn without_signature(&self, return_address: u64) -> u64 {
        return_address.wrapping_shl(self.signature_bits).wrapping_shr(self.signature_bits)
    }

    #[inline(always)]
    pub(super) fn get(&self, number: u8) -> Result<u64, Stop> {
        const FOLLOWED: u64 = 1 << BX | 1 << BP | 1 << SP;
        let number = usize::from(number) & 15;
        if !self.is_innermost() && FOLLOWED >> number & 1 == 0 {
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
    /// The stack pointer is at x86-64's `ucontext_t`.
    pub const SIGNAL: Self = Self(6);
    pub const UNSUPPORTED: Self = Self(7);
    /// CFA = base + offset, as on arm64. The return address is in the link register, or in the slot of that.
    /// All kinds above have it just below the CFA.
    pub const LINKED: Self = Self(8);
    /// The stack pointer is at arm64's `rt_sigframe`.
    pub const LINKED_SIGNAL: Self = Self(9);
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

    /// For [`RuleKind::LINKED`], whose slots may be at the bottom of a large frame.
    pub fn from_base(offset: i64) -> Option<Self> {
        Self::from_bp(offset.checked_add(8)?.checked_neg()?)
    }

    /// Its address in a frame of [`RuleKind::LINKED`].
    #[inline(always)]
    pub(super) fn linked_address(self, base: u64, cfa: u64) -> u64 {
        let bytes = 8 * u64::from(self.0 & !Self::FROM_BP);
        if self.0 & Self::FROM_BP == 0 {
            cfa.wrapping_sub(bytes)
        } else {
            base.wrapping_add(bytes).wrapping_sub(8)
        }
    }

    fn words_below(offset: i64) -> Option<u8> {
        u8::try_from(offset / -8).ok().filter(|words| offset % 8 == 0 && *words < Self::FROM_BP)
    }

    /// In an epilogue the rule still names a slot that has been popped. That may be out of reach,
    /// and then the register already holds the caller's value.
    #[inline(always)]
    pub(super) fn restore(self, current: u64, cfa: u64, bp: u64, memory: &mut impl Memory) -> u64 {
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

    /// For an x86-64 function that has pushed this many bytes since it was called.
    pub const fn after_pushing(bytes: i32) -> Self {
        Self::offset(register::SP, bytes.saturating_add(8))
    }

    /// The same rule, where the first thing that the function pushed was the frame pointer.
    pub const fn with_saved_frame_pointer(self) -> Self {
        Self { bp: Self::FRAME_POINTER.bp, ..self }
    }

    pub(super) const fn only(kind: RuleKind) -> Self {
        Self { kind, base: 0, bp: Slot::UNCHANGED, bx: Slot::UNCHANGED, offset: 0 }
    }
}
