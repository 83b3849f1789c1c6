//! What the step of every architecture reads from, and how it says that a walk is over.

/// The memory of the thread whose stack is walked.
pub trait Memory {
    fn read(&mut self, address: u64) -> Option<u64>;
}

/// Why a walk went no further.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The frame declares itself the outermost.
    Root,
    /// A kernel thread, or the middle of exec or exit.
    NoUserStack,
    /// The kernel lacks a mapping or a page of a table. The agent finishes from a stack copy.
    Deferred,
    TooDeep,
    Unreadable,
    /// No rule covers the address, and the frame pointer leads nowhere.
    NoRule,
    /// The rule or the instruction set is one that the walk does not model.
    Unsupported,
}

impl Stop {
    pub fn from_byte(byte: u8) -> Option<Self> {
        use Stop::*;
        [Root, NoUserStack, Deferred, TooDeep, Unreadable, NoRule, Unsupported]
            .into_iter()
            .find(|stop| *stop as u8 == byte)
    }
}
