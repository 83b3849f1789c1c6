//! Sends long waits. A stack is walked when its thread runs again, so a short wait costs no walk.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::{MAX_KERNEL_FRAMES, bucket, tag};

use crate::capture::Scratch;
use crate::maps::{control, setting};
use crate::task::Task;
use crate::threads::{self, LONG_WAIT_FROM, PREEMPTED, UNKNOWN};
use crate::{limit, scope};

/// A thread that has run less than this between two long waits is taken to be idle.
const BUSY_NS: u64 = 1_000_000;

/// Runs in the thread that has just been switched to: on the tracepoint `sched_exit_tp` where the
/// kernel has it, else as a kprobe on `finish_task_switch`. It reads nothing from its context.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn on_resume(context: RawTracePointContext) -> u32 {
    if let Some(slot) = LONG_WAIT_FROM.get_ptr_mut(0) {
        // SAFETY: the entry is this CPU's.
        let from = core::mem::take(unsafe { &mut *slot });
        if from != 0 {
            send_ended(aya_ebpf::EbpfContext::as_ptr(&context), from);
        }
    }
    0
}

/// When a wait began, as far as it is inside the recording.
#[inline(always)]
fn began(task: Task, pid: u32, from: u64) -> Option<u64> {
    let control = control().filter(|control| control.waits_from != 0)?;
    if from != UNKNOWN {
        return Some(from.max(control.waits_from));
    }
    // Such a thread has not run since recording began, unless it was out of scope or out of room.
    let never_ran = control.missed_a_thread == 0 && scope::has_pid(pid) && !task.is_exiting();
    never_ran.then(|| task.created_at().max(control.waits_from))
}

#[inline(always)]
fn send_ended(context: *mut c_void, from: u64) -> Option<()> {
    let (ids, task) = (scope::current()?, Task::current());
    // SAFETY: the helper has no preconditions.
    let now = unsafe { bpf_ktime_get_ns() };
    let waited = now
        .checked_sub(began(task, ids.pid, from)?)
        .filter(|waited| *waited >= setting!(waits.threshold_ns))?;
    let runtime = task.runtime();
    let (ran, runnable) = threads::known(task).map_or((runtime, 0), |thread| {
        let before = core::mem::replace(&mut thread.runtime, runtime);
        let runnable = if thread.run_delay == PREEMPTED {
            waited
        } else {
            task.run_delay().wrapping_sub(thread.run_delay)
        };
        (runtime.wrapping_sub(before), runnable)
    });
    // A pool of sleepers that wake on a timer has an allowance of its own to use up.
    let bucket = if ran < BUSY_NS && runnable < waited / 2 {
        bucket::IDLE_WAITS
    } else {
        bucket::BUSY_WAITS
    };
    if !limit::admits(bucket, setting!(waits.limit), tag::WAIT, now) {
        return None;
    }
    let scratch = Scratch::begin(tag::WAIT, task, ids)?;
    (scratch.header.duration_ns, scratch.header.part_ns) = (waited, runnable);
    scratch.take_kernel_stack(context, MAX_KERNEL_FRAMES);
    scratch.take_user_stack();
    scratch.send();
    Some(())
}

/// Run over all tasks when a recording ends, for those that are still waiting.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn on_each_task(context: *const [u64; 2]) -> u32 {
    // SAFETY: the context is a `struct bpf_iter__task`, whose second member is the task.
    let task = Task(unsafe { (*context)[1] });
    if task.0 != 0 {
        send_unfinished(task);
    }
    0
}

#[inline(always)]
fn send_unfinished(task: Task) -> Option<()> {
    let ids = task.ids();
    let from = match threads::known(task) {
        // Should it wake before the recording is over, this wait is not sent again.
        Some(thread) => core::mem::take(&mut thread.left_at),
        None if scope::has_pid(ids.pid) && !task.is_on_cpu() => UNKNOWN,
        None => return None,
    };
    // SAFETY: the helper has no preconditions.
    let waited = unsafe { bpf_ktime_get_ns() }.checked_sub(began(task, ids.pid, from)?)?;
    if from == 0 || waited < setting!(waits.threshold_ns) {
        return None;
    }
    let scratch = Scratch::begin(tag::UNFINISHED_WAIT, task, ids)?;
    (scratch.header.duration_ns, scratch.header.part_ns) =
        (waited, if task.is_runnable() { waited } else { 0 });
    scratch.take_stacks_of(task);
    scratch.send();
    Some(())
}
