//! Sends long waits. A stack is walked when its thread runs again, so a short wait costs no walk.
//!
//! A wait is reported only if the kernel's own counts for the thread confirm that it has neither
//! run nor been switched since the wait began.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use profiler_common::record::{MAX_KERNEL_FRAMES, Wait, bucket, tag};
use profiler_common::thread::Thread;

use super::{limit, skipped_waits, threads};
use crate::maps::{control, setting};
use crate::scope;
use crate::task::Task;
use crate::walk::Scratch;

/// A thread that has run less than this between two long waits is taken to be idle.
const BUSY_NS: u64 = 1_000_000;
/// An interrupt between the switch and the probe can charge the thread this much CPU time.
const MAX_RUN_BEFORE_PROBE_NS: u64 = 1_000_000;

#[inline(always)]
fn clock() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// When the recording of waits began. `None` while there is none.
#[inline(always)]
fn recording_start() -> Option<u64> {
    Some(control()?.waits_from).filter(|from| *from != 0)
}

#[inline(always)]
fn is_in_the_same_wait(thread: &Thread, task: Task) -> bool {
    thread.is_waiting != 0
        && thread.switches == task.switches()
        && task.runtime().wrapping_sub(thread.runtime_ns) <= MAX_RUN_BEFORE_PROBE_NS
}

/// It runs in the thread that has just been switched to, and also when the scheduler leaves the
/// same thread running.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn on_resume(context: RawTracePointContext) -> u32 {
    end_wait(context.as_ptr());
    0
}

/// The same as a kprobe on `finish_task_switch`, for kernels that lack the tracepoint.
#[kprobe]
pub fn on_resume_probe(context: ProbeContext) -> u32 {
    end_wait(context.as_ptr());
    0
}

#[inline(always)]
fn end_wait(context: *mut c_void) -> Option<()> {
    let task = Some(Task::current()).filter(|task| !task.is_idle())?;
    let (now, from, runnable, ran_before);
    if let Some(thread) = threads::known(task) {
        if thread.is_waiting == 0 && thread.switches == task.switches() {
            return None;
        }
        (now, from) = (clock(), thread.seen_at);
        let is_confirmed = is_in_the_same_wait(thread, task);
        if !is_confirmed {
            skipped_waits::count_since(thread, task, now);
        }
        (thread.is_waiting, thread.seen_at) = (0, now);
        (thread.switches, thread.runtime_ns) = (task.switches(), task.runtime());
        if !is_confirmed || now.saturating_sub(from) < setting!(waits.threshold_ns) {
            return None;
        }
        ran_before = thread.runtime_ns.wrapping_sub(thread.runtime_at_long_wait_ns);
        thread.runtime_at_long_wait_ns = thread.runtime_ns;
        runnable = if thread.run_delay_ns == Thread::PREEMPTED {
            u64::MAX
        } else {
            task.run_delay().wrapping_sub(thread.run_delay_ns)
        };
    } else if task.runtime() == 0 && task.switches() == 0 {
        // A new thread has been waiting for its first turn.
        (now, from, runnable, ran_before) = (clock(), task.created_at(), u64::MAX, 0);
    } else {
        return None;
    }

    let waited = now.checked_sub(from.max(recording_start()?))?;
    let ids = (waited >= setting!(waits.threshold_ns)).then(scope::current)??;
    // A pool of sleepers that wake on a timer has an allowance of its own to use up.
    let is_idle = ran_before < BUSY_NS && runnable < waited / 2;
    let bucket = if is_idle { bucket::IDLE_WAITS } else { bucket::BUSY_WAITS };
    if !limit::admits(bucket, setting!(waits.limit), tag::WAIT, now) {
        return None;
    }
    let scratch = Scratch::begin(tag::WAIT, task, ids)?;
    scratch.record.header.time_ns = now;
    *scratch.record.header.payload_mut() =
        Wait { duration_ns: waited, runnable_ns: runnable.min(waited) };
    scratch.take_kernel_stack(context, MAX_KERNEL_FRAMES);
    scratch.take_user_stack();
    scratch.send();
    Some(())
}

/// `context` is a `struct bpf_iter__task`, whose second member is the task.
#[inline(always)]
fn waiting_task(context: *const [u64; 2]) -> Option<Task> {
    // SAFETY: the kernel passes that structure to an iterator over tasks.
    let task = Task(unsafe { (*context)[1] });
    (task.0 != 0 && !task.is_on_cpu()).then_some(task)
}

/// Runs over all tasks when a recording starts, and begins a wait for those that are off their CPU.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn begin_waits(context: *const [u64; 2]) -> u32 {
    if let Some(task) = waiting_task(context)
        && scope::has_pid(task.ids().pid)
        && let Some(thread) = threads::follow(task).filter(|thread| thread.seen_at == 0)
    {
        threads::begin_wait(thread, task, clock(), task.is_runnable());
    }
    0
}

/// Runs over all tasks when a recording ends, and sends the waits that are not over.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn end_waits(context: *const [u64; 2]) -> u32 {
    if let Some(task) = waiting_task(context) {
        send_unfinished(task);
    }
    0
}

#[inline(always)]
fn send_unfinished(task: Task) -> Option<()> {
    let thread = threads::known(task).filter(|thread| is_in_the_same_wait(thread, task))?;
    // Should it wake before the recording is over, this wait is not sent again.
    thread.is_waiting = 0;
    let now = clock();
    let waited = now.checked_sub(thread.seen_at.max(recording_start()?))?;
    if waited < setting!(waits.threshold_ns) {
        return None;
    }
    let scratch = Scratch::begin(tag::UNFINISHED_WAIT, task, task.ids())?;
    scratch.record.header.time_ns = now;
    let runnable_ns = if task.is_runnable() { waited } else { 0 };
    *scratch.record.header.payload_mut() = Wait { duration_ns: waited, runnable_ns };
    scratch.take_stacks_of(task);
    scratch.send();
    Some(())
}
