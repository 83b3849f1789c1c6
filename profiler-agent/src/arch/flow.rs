//! Where control goes after an instruction.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A load whose value is not used. That is how a virtual machine polls for a safepoint.
    Poll,
    Call,
    Jump(u64),
    JumpIf(u64),
    /// It returns, traps, or jumps to an address that is computed.
    Elsewhere,
}

/// The addresses of one instruction, and what follows it.
pub type Step = (Range<u64>, Flow);
