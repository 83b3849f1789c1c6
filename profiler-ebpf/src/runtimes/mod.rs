//! Collects the frames that a runtime keeps for itself. This is the one list of the runtimes in BPF.

mod cpython;
mod go;
mod lists;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;
pub use go::current_coroutine;
use profiler_common::runtimes::{Attachment, Cursor, Description, Heap, php, ruby, tag};

use crate::record::Record;

/// What the runtimes need while they walk. The stack of a BPF program is too small for that.
#[repr(C)]
pub struct WalkState {
    /// That of the process whose stack is walked.
    pub attachment: Attachment,
    pub description: Description,
    cursor: Cursor,
    cpython: cpython::WalkState,
}

/// The memory of the current process.
pub struct UserHeap;

impl Heap for UserHeap {
    #[inline(always)]
    fn read<T: Pod>(&self, address: u64) -> T {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the helper checks the address and always fills the buffer, and any bytes are a valid `T`.
        unsafe {
            bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
            value.assume_init()
        }
    }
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
