//! What differs between architectures: the registers, the unwind rules and the step that applies one.
//!
//! Each architecture is a module that offers the names below.

mod x86_64;

pub use x86_64::{
    RED_ZONE, RETURN_ADDRESS_BYTES, Registers, Rule, RuleKind, Slot, THREAD_VECTOR, register,
    signal_frame, step,
};
