//! Collects the frames that a runtime keeps for itself. This is the one list of the runtimes in BPF.

mod cpython;
mod go;
mod heap;
mod lists;

pub use go::current_coroutine;
use heap::{Buffers, UserHeap};
use profiler_common::runtimes::{Attachment, Cursor, Description, php, ruby, tag};

use crate::record::Record;

/// What the runtimes need while they walk. The stack of a BPF program is too small for that.
#[repr(C)]
pub struct WalkState {
    /// That of the process whose stack is walked.
    pub attachment: Attachment,
    /// Of the last frame in generated code. The key is zero if that has none.
    pub description: Description,
    pub frame_key: u64,
    cursor: Cursor,
    cpython: cpython::WalkState,
    pub buffers: Buffers,
}

#[inline(always)]
pub fn take_frames(state: &mut WalkState, record: &mut Record) {
    let WalkState { attachment, cursor, cpython, .. } = state;
    match attachment.runtime() {
        tag::CPYTHON => cpython::take_frames(attachment.data(), cpython, record),
        tag::PHP => lists::take_frames(attachment.data::<php::Executor>(), cursor, record),
        tag::RUBY => lists::take_frames(attachment.data::<ruby::Vm>(), cursor, record),
        _ => {}
    }
}
