//! How HotSpot builds its frames on each architecture.

#[cfg_attr(any(target_arch = "aarch64", bpf_target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")), path = "x86_64.rs")]
mod native;

pub use native::*;

use crate::arch::{Rule, register};

/// Bytes below the frame pointer of an interpreted frame.
pub const CALLER_SP_SLOT: u64 = 8;
pub const METHOD_SLOT: u64 = 3 * 8;
/// A stub with a frame pointer has no more than this below it.
const MAX_STUB_FRAME: u64 = 4096;

/// The frame's size includes the return address, and below that the caller's frame pointer.
#[inline(always)]
pub fn whole_frame(bytes: i32) -> Rule {
    Rule::offset(register::SP, bytes).with_saved_frame_pointer()
}

/// Where a rule that is based on the stack pointer finds the return address.
#[inline(always)]
fn return_slot(rule: Rule, sp: u64) -> u64 {
    sp.wrapping_add_signed(rule.offset.into()).wrapping_sub(8)
}

/// `name` is the first bytes of a stub's name.
#[inline(always)]
fn has_no_frame(name: u32) -> bool {
    let is = |start: &[u8; 4]| name == u32::from_le_bytes(*start);
    is(b"vtab") | is(b"I2C/") | is(b"Meth") | is(b"Inli") | is(b"adap")
}
