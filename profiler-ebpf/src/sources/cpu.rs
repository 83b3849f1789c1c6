//! The program that the CPU clock runs.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use profiler_common::record::{MAX_KERNEL_FRAMES, Progress, tag};
use profiler_common::unwind::Stop;

use super::threads;
use crate::maps::{opaque, setting};
use crate::task::{Ids, Task};
use crate::walk::Scratch;
use crate::{arch, scope};

#[perf_event]
pub fn on_clock(context: PerfEventContext) -> u32 {
    if let Some(ids) = scope::current().or_else(|| interrupt_on_idle_cpu(&context))
        && let Some(scratch) = Scratch::begin(tag::CPU_SAMPLE, Task::current(), ids)
    {
        if setting!(waits.stall_ns) != 0 {
            scratch.record.header.set_payload(progress(Task::current()));
        }
        if arch::interrupted_the_kernel(&context) {
            scratch.take_kernel_stack(context.as_ptr(), MAX_KERNEL_FRAMES);
        }
        scratch.take_user_stack::<2>();
        let header = &scratch.record.header;
        if header.stop != Stop::Root as u8 && header.stop != Stop::NoUserStack as u8 {
            let (pid, frames, address, reason) =
                (header.pid, header.user_frames, header.registers.code_address, header.stop);
            debug!(
                &context,
                "the walk of process {} stopped after {} frames at 0x{:x}, for reason {}",
                pid,
                frames,
                address,
                reason
            );
        }
        scratch.send();
        // A thread that came into scope while it ran is not followed yet. The pid is read from the
        // record, or the verifier would check the walk once for each way of finding `ids`.
        let is_thread = opaque(&scratch.record.header.pid) != 0;
        if setting!(waits.threshold_ns) != 0 && is_thread && !threads::runs_followed() {
            threads::follow_running();
        }
    }
    0
}

#[inline(always)]
fn progress(task: Task) -> Progress {
    Progress {
        created_at: task.created_at(),
        runtime_ns: task.runtime(),
        sleeps: task.sleeps(),
        transfers: task.transfers(),
    }
}

/// Work that interrupts an idle CPU belongs in a profile of the whole host. Idleness does not.
#[inline(always)]
fn interrupt_on_idle_cpu(context: &PerfEventContext) -> Option<Ids> {
    let task = Task::current();
    let is_whole_host = setting!(everything) != 0 && setting!(pid_namespace) == 0;
    (is_whole_host && task.is_idle() && arch::was_on_interrupt_stack(context, task))
        .then_some(Ids { pid: 0, tid: 0 })
}
