//! The program that the CPU clock runs.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::record::{MAX_KERNEL_FRAMES, tag};

use crate::capture::Scratch;
use crate::task::Task;
use crate::{scope, x86_64};

#[perf_event]
pub fn on_clock(context: PerfEventContext) -> u32 {
    if let Some(ids) = scope::current()
        && let Some(scratch) = Scratch::begin(tag::CPU_SAMPLE, Task::current(), ids)
    {
        if x86_64::interrupted_the_kernel(&context) {
            scratch.take_kernel_stack(context.as_ptr(), MAX_KERNEL_FRAMES);
        }
        scratch.take_user_stack();
        scratch.send();
    }
    0
}
