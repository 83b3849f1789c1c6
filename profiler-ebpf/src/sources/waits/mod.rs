//! Measures each wait when its thread runs again. A short wait costs a few loads and no walk.
//!
//! One program sees both ends of a wait: the thread that resumes on a CPU notes that the one before it
//! has left. A wait is reported only if the kernel's count of the thread's switches confirms that it
//! has not run in between.
//!
//! The verifier checks an exported function once, and any other once for each state of its callers.
//! So the large steps are exported, which cuts the agent's start by most of a second. They can take
//! only numbers and plain data, and not the program's context.

mod allowance;
mod contention;
mod long;
mod poll_stacks;
mod polls;
mod unfinished;
mod wakers;

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use profiler_common::record::tag;
use profiler_common::thread::Timing;

use super::threads::{self, tick};
use crate::maps::{control, count, setting};
use crate::scope;
use crate::task::Task;
use crate::walk::Scratch;

/// The site of each wait from this length on is noted.
const NOTED_NS: u64 = 1_000_000;
/// Of the shorter ones, one in so many is.
const SHORT_WAITS_PER_NOTE: u64 = 64;

/// When the recording of waits began. `None` while there is none.
#[inline(always)]
fn recording_start() -> Option<u64> {
    Some(control()?.waits_from).filter(|from| *from != 0)
}

/// Notes that the thread is off its CPU from `now` on.
#[inline(always)]
fn begin_wait(timing: &mut Timing, now: u64) {
    let unwatched = if timing.is_retrying == 0 { setting!(waits.watch_after_ticks) } else { 0 };
    (timing.left_at, timing.watch_from_tick) = (now, tick().wrapping_add(unwatched));
}

#[inline(always)]
fn is_in_the_same_wait(timing: &Timing, task: Task) -> bool {
    timing.left_at != 0 && timing.switches.wrapping_add(1) == task.switches() as u32
}

/// Counts a long wait of the current thread as lost, if one fits into the time since it was last seen.
#[inline(always)]
pub fn count_skipped(timing: &Timing, task: Task, now: u64) {
    let ran = task.runtime().wrapping_sub(timing.runtime_ns);
    let waited = now.saturating_sub(timing.resumed_at).saturating_sub(ran);
    if timing.resumed_at != 0
        && waited >= setting!(waits.threshold_ns)
        && recording_start().is_some()
        && scope::current().is_some()
    {
        count(tag::WAIT, |counters| {
            counters.taken += 1;
            counters.skipped_probe += 1;
        });
    }
}

/// It runs in the thread that has just been switched to, and also when the scheduler leaves the
/// same thread running.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn on_resume(context: RawTracePointContext) -> u32 {
    resume(context.as_ptr());
    0
}

/// The same as a kprobe on `finish_task_switch`, for kernels that lack the tracepoint.
#[kprobe]
pub fn on_resume_probe(context: ProbeContext) -> u32 {
    resume(context.as_ptr());
    0
}

#[inline(always)]
fn resume(context: *mut c_void) -> Option<()> {
    let (task, running) = (Task::current(), threads::running()?);
    let (address, switches) = (task.address(), task.switches() as u32);
    if running.task == address && running.switches == switches {
        return None;
    }
    let (previous, mut now) = (core::mem::take(&mut running.task), 0);
    // That thread may be running on another CPU already.
    if previous != 0
        && previous != address
        && let Some(timing) = threads::timing(previous)
        && timing.switches == running.switches
    {
        now = running.clock.now(task);
        begin_wait(timing, now);
    }
    if task.is_idle() {
        return None;
    }
    let timing = threads::timing(address).or_else(|| first_sight(task))?;
    if now == 0 {
        now = running.clock.now(task);
    }
    let is_confirmed = is_in_the_same_wait(timing, task);
    if !is_confirmed && timing.switches != switches {
        count_skipped(timing, task, now);
    }
    let length_ns = if is_confirmed { now.saturating_sub(timing.left_at) } else { 0 };
    let slept = timing.voluntary_switches != task.sleeps() as u16;
    let delayed_ns = task.run_delay().wrapping_sub(timing.run_delay_ns);
    let mut poll_site = 0;
    let weight = if timing.poll_ticks != 0 && slept {
        polls::weigh(timing, length_ns, &mut poll_site)
    } else {
        1
    };
    threads::begin_run(timing, task, now);
    timing.off_cpu_ns += length_ns;
    (running.task, running.switches) = (address, switches);

    let is_noted = length_ns >= NOTED_NS.min(setting!(waits.threshold_ns))
        || timing.is_retrying != 0
        || (now >> 8) % SHORT_WAITS_PER_NOTE == 0;
    if !(is_noted && is_confirmed) {
        return None;
    }
    let runnable_ns = if slept { delayed_ns.min(length_ns) } else { length_ns };
    if weight != 0 && long::begin_wait_record(now, length_ns, runnable_ns, slept, weight) {
        finish_record(context, poll_site);
    }
    let is_delayed = setting!(waits.stall_ns) != 0 && runnable_ns >= NOTED_NS;
    if is_delayed && contention::begin_contention_record(now, runnable_ns) {
        finish_record(context, 0);
    }
    Some(())
}

#[inline(never)]
fn finish_record(context: *mut c_void, poll_site: u64) {
    if let Some(scratch) = Scratch::begun(tag::WAIT) {
        poll_stacks::take_kernel_stack(scratch, context, poll_site);
        send_with_user_stack();
    }
}

/// Returns a value only because the verifier demands one.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_with_user_stack() -> bool {
    let Some(scratch) = Scratch::begun(tag::WAIT) else { return false };
    scratch.take_user_stack::<1>();
    scratch.send();
    true
}

/// Follows the current thread if it is in scope.
#[inline(always)]
fn first_sight(task: Task) -> Option<&'static mut Timing> {
    scope::current()?;
    let timing = threads::follow(task)?;
    // A new thread has been waiting for its first turn.
    if task.runtime() == 0 && task.switches() == 0 {
        (timing.left_at, timing.switches) = (task.created_at(), u32::MAX);
    }
    Some(timing)
}
