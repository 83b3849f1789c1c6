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

impl Flow {
    pub fn jump_target(self) -> Option<u64> {
        if let Self::Jump(target) = self { Some(target) } else { None }
    }

    pub fn conditional_target(self) -> Option<u64> {
        if let Self::JumpIf(target) = self { Some(target) } else { None }
    }
}

/// The addresses of one instruction, and what follows it.
pub type Step = (Range<u64>, Flow);
