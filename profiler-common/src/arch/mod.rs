//! What differs between architectures: the registers, the unwind rules and the step that applies one.
//!
//! Each architecture is a module that offers the names which are taken from `native` below.

pub mod aarch64;
mod frame;
mod step;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
use aarch64 as native;
pub use frame::{Registers, Rule, RuleKind, Slot, register};
pub use native::{
    AT_ENTRY, HAS_FRAME_RECORDS, RED_ZONE, RETURN_ADDRESS_BYTES, SIGNAL_FRAME, is_thread,
    thread_local_block,
};
pub use step::step;
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")))]
use x86_64 as native;

/// Where the kernel saves the registers for a signal handler.
#[derive(Clone, Copy)]
pub struct SignalFrame {
    /// From the stack pointer, once the handler has returned, to the `ucontext_t`. The rest are offsets in that.
    context: u64,
    bp: u64,
    bx: u64,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

impl SignalFrame {
    pub const ALTSTACK: u64 = 16;
    pub const ALTSTACK_SIZE: u64 = 32;
}
