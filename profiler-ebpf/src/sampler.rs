//! The program that the CPU clock runs.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::record::{MAX_KERNEL_FRAMES, tag};

use crate::capture::Scratch;
use crate::maps::setting;
use crate::task::{Ids, Task};
use crate::{scope, x86_64};

#[perf_event]
pub fn on_clock(context: PerfEventContext) -> u32 {
    if let Some(ids) = scope::current().or_else(|| interrupt_on_idle_cpu(&context))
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

/// Work that interrupts an idle CPU belongs in a profile of the whole host. Idleness does not.
#[inline(always)]
fn interrupt_on_idle_cpu(context: &PerfEventContext) -> Option<Ids> {
    let task = Task::current();
    let is_whole_host = setting!(everything) != 0 && setting!(pid_namespace) == 0;
    (is_whole_host && task.is_idle() && x86_64::was_on_interrupt_stack(context, task))
        .then_some(Ids { pid: 0, tid: 0 })
}
