//! Collects the frames that a runtime keeps for itself. This is the one list of the runtimes in BPF.

mod cpython;
mod go;

pub use go::current_coroutine;
use profiler_common::runtimes::{Attachment, tag};

use crate::record::Record;

/// What each runtime needs while it walks. The stack of a BPF program is too small for that.
#[repr(C)]
pub struct WalkState {
    cpython: cpython::WalkState,
}

#[inline(always)]
pub fn take_frames(attachment: &Attachment, state: &mut WalkState, record: &mut Record) {
    if attachment.runtime == u64::from(tag::CPYTHON) {
        cpython::take_frames(bytemuck::cast_ref(&attachment.data), &mut state.cpython, record);
    }
}
