//! Notes when threads leave and regain a CPU. This runs on every context switch, so it does no more.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::{btf_tracepoint, map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use bytemuck::Zeroable;

use crate::maps::{SIZED_AT_LOAD, control, setting};
use crate::scope;
use crate::task::Task;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Thread {
    /// Zero while it runs.
    pub left_at: u64,
    /// The sum of its waits so far.
    pub off_cpu_ns: u64,
    /// [`Task::run_delay`] when it left, or [`PREEMPTED`].
    pub run_delay: u64,
    /// [`Task::runtime`] at the end of its last long wait.
    pub runtime: u64,
}

/// By the task's address, which unlike its id survives exec.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

/// When the thread that is coming onto this CPU began a long wait: 0 for no such wait, and
/// [`UNKNOWN`] for a thread that has not been seen to leave.
#[map]
pub static LONG_WAIT_FROM: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

pub const UNKNOWN: u64 = u64::MAX;
/// The thread did not go to sleep, so it is runnable for all of its wait.
pub const PREEMPTED: u64 = u64::MAX;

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
    if THREADS.insert(task.0, Thread::zeroed(), 0).is_err() {
        control()?.missed_a_thread = 1;
    }
    known(task)
}

#[btf_tracepoint(function = "sched_switch")]
pub fn on_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    let threshold = setting!(waits.threshold_ns);
    // SAFETY: the helper has no preconditions.
    let now = unsafe { bpf_ktime_get_ns() };
    let new = || (threshold != 0 && scope::current().is_some()).then(|| follow(previous)).flatten();
    if !previous.is_idle()
        && let Some(thread) = known(previous).or_else(new)
    {
        thread.left_at = now;
        if threshold != 0 {
            let was_preempted =
                context.arg::<u64>(0) as u8 != 0 || context.arg::<u64>(3) as u32 == 0;
            thread.run_delay = if was_preempted { PREEMPTED } else { previous.run_delay() };
        }
    }
    if next.is_idle() {
        return 0;
    }
    let from = known(next).map_or(UNKNOWN, |thread| {
        let left_at = core::mem::take(&mut thread.left_at);
        let waited = if left_at == 0 { 0 } else { now.saturating_sub(left_at) };
        thread.off_cpu_ns += waited;
        if waited >= threshold { left_at } else { 0 }
    });
    if threshold != 0
        && let Some(slot) = LONG_WAIT_FROM.get_ptr_mut(0)
    {
        // SAFETY: the entry is this CPU's.
        unsafe { *slot = from };
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(_: RawTracePointContext) -> u32 {
    let _ = THREADS.remove(Task::current().0);
    0
}
