//! Remembers the kernel stacks of polls, because the kernel's unwinder is most of what a wait's record costs.
//!
//! A wait for a futex or for events that just times out always sleeps in the same place of its system call.

use core::ffi::c_void;

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::record::MAX_KERNEL_FRAMES;

use crate::maps::{SPREAD, copy_words};
use crate::walk::Scratch;

const SLOT_BITS: u32 = 5;
/// A deeper stack is unwound each time.
const FRAMES: usize = 22;

#[repr(C)]
struct KernelStack {
    site: u64,
    length: u64,
    frames: [u64; FRAMES],
}

#[map]
static POLL_STACKS: PerCpuArray<KernelStack> = PerCpuArray::with_max_entries(1 << SLOT_BITS, 0);

/// `site` is zero unless the wait is such a poll.
#[inline(always)]
pub fn take_kernel_stack(scratch: &mut Scratch, context: *mut c_void, site: u64) {
    let slot = (site.wrapping_mul(SPREAD) >> (u64::BITS - SLOT_BITS)) as u32;
    // SAFETY: the entry is this CPU's, and only the program for context switches uses it.
    let known =
        POLL_STACKS.get_ptr_mut(slot).filter(|_| site != 0).map(|known| unsafe { &mut *known });
    let Some(known) = known else { return scratch.take_kernel_stack(context, MAX_KERNEL_FRAMES) };
    if known.site == site {
        copy_words(&known.frames, &mut scratch.record.frames);
        scratch.record.header.kernel_frames = known.length as u16;
        return;
    }
    scratch.take_kernel_stack(context, MAX_KERNEL_FRAMES);
    let length = usize::from(scratch.record.header.kernel_frames);
    if (1..=FRAMES).contains(&length) {
        (known.site, known.length) = (site, length as u64);
        copy_words(&scratch.record.frames, &mut known.frames);
    }
}
