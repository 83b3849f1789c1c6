//! The runtimes whose frames BPF collects, and what passes between BPF and the agent about them.

pub mod cpython;

use bytemuck::{Pod, Zeroable};

/// The one list of their tags.
pub mod tag {
    pub const NONE: u8 = 0;
    pub const CPYTHON: u8 = 1;
}

/// How many of a runtime's own frames one sample can hold.
pub const MAX_RUNTIME_FRAMES: usize = 256;

/// Tells BPF how to find a runtime's frames in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Attachment {
    /// One of [`tag`].
    pub runtime: u64,
    /// Only that runtime knows what these words mean.
    pub data: [u64; 5],
}

/// A frame that is not on the machine's stack, such as an interpreter's. It says whose it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RuntimeFrame {
    /// The tag is in the top byte, which no user address needs.
    tagged_address: u64,
    /// Only its runtime knows what this means.
    pub detail: u64,
}

impl RuntimeFrame {
    const TAG_SHIFT: u32 = 56;

    #[inline(always)]
    pub fn new(runtime: u8, address: u64, detail: u64) -> Self {
        Self { tagged_address: u64::from(runtime) << Self::TAG_SHIFT | address << 8 >> 8, detail }
    }

    pub fn runtime(&self) -> u8 {
        (self.tagged_address >> Self::TAG_SHIFT) as u8
    }

    /// Of what describes the frame's function, in the process's memory.
    pub fn address(&self) -> u64 {
        self.tagged_address << 8 >> 8
    }
}
