//! Keeps an entry for each thread that is followed on and off the CPU.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::{btf_tracepoint, map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use aya_log_ebpf::debug;
use bytemuck::Zeroable;
use profiler_common::thread::Thread;

use crate::maps::{SIZED_AT_LOAD, control, setting};
use crate::scope;
use crate::task::Task;

/// By the task's address, which unlike its id survives exec. An entry ends when its thread exits.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

#[inline(always)]
pub fn known(task: Task) -> Option<&'static mut Thread> {
    // SAFETY: only the CPU that runs or switches a thread writes its entry.
    THREADS.get_ptr_mut(task.0).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn follow(task: Task) -> Option<&'static mut Thread> {
    // An entry made after `on_exit` would pass to the next task at this address.
    if task.is_exiting() {
        return None;
    }
    let _ = THREADS.insert(task.0, Thread::zeroed(), BPF_NOEXIST.into());
    known(task).or_else(|| {
        control()?.missed_a_thread = 1;
        None
    })
}

/// Notes that the thread is off its CPU from `now` on.
#[inline(always)]
pub fn begin_wait(thread: &mut Thread, task: Task, now: u64, is_runnable: bool) {
    (thread.seen_at, thread.switches, thread.runtime_ns) = (now, task.switches(), task.runtime());
    thread.run_delay_ns = if is_runnable { Thread::PREEMPTED } else { task.run_delay() };
    thread.is_waiting = 1;
}

/// This runs on every context switch, so it only takes notes.
#[btf_tracepoint(function = "sched_switch")]
pub fn on_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    let (records_waits, times_calls) =
        (setting!(waits.threshold_ns) != 0, setting!(calls.split) != 0);
    // SAFETY: the helper has no preconditions.
    let clock = || unsafe { bpf_ktime_get_ns() };

    let new = || (records_waits && scope::current().is_some()).then(|| follow(previous)).flatten();
    if !previous.is_idle()
        && let Some(thread) = known(previous).or_else(new)
    {
        let now = clock();
        thread.left_at = now;
        if records_waits {
            if thread.is_waiting != 0 || thread.switches + 1 != previous.switches() {
                if thread.seen_at != 0 {
                    debug!(&context, "the kernel skipped a probe for thread {}", previous.tid());
                }
                super::skipped_waits::count_since(thread, previous, now);
            }
            let was_preempted =
                context.arg::<u64>(0) as u8 != 0 || context.arg::<u64>(3) as u32 == 0;
            begin_wait(thread, previous, now, was_preempted);
        }
    }
    if times_calls
        && !next.is_idle()
        && let Some(thread) = known(next).filter(|thread| thread.left_at != 0)
    {
        thread.off_cpu_ns += clock().saturating_sub(core::mem::take(&mut thread.left_at));
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(_: RawTracePointContext) -> u32 {
    let task = Task::current();
    if setting!(waits.threshold_ns) != 0
        && let Some(thread) = known(task).filter(|thread| thread.is_waiting != 0)
    {
        // SAFETY: the helper has no preconditions.
        super::skipped_waits::count_since(thread, task, unsafe { bpf_ktime_get_ns() });
    }
    let _ = THREADS.remove(task.0);
    0
}
