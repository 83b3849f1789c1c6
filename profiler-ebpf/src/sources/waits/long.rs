//! Compares a wait with the earlier ones of its thread, and sends it if it is long.

use core::ffi::c_void;

use profiler_common::record::{MAX_KERNEL_FRAMES, Wait, tag};
use profiler_common::sites::{self, flag};
use profiler_common::thread::{Retry, Thread, Timing};

use super::{Ended, NOTED_NS, SHORT_WAITS_PER_NOTE, allowance, contention, recording_start};
use crate::maps::setting;
use crate::sources::threads;
use crate::task::{SystemCall, Task};
use crate::walk::Scratch;
use crate::{arch, scope};

/// A thread that ran for longer between two waits did more than retry.
pub(super) const RETRY_RUN_NS: u64 = 500_000;
const SEASONED_SLEEPS: u64 = 100;
/// All waits of a preempted thread have this site, wherever it was.
const PREEMPTED: u64 = 4;

#[inline(always)]
pub fn site_of(task: Task, call: &SystemCall) -> u64 {
    // The C library puts a thread's control block just above its stack.
    let depth = task.thread_pointer().wrapping_sub(call.sp);
    sites::key(call.instruction, depth, call.waits_for_events)
}

/// When the thread began to wait at `site`, with the waits that timed out there just before.
#[inline(always)]
pub fn start_with_retries(
    timing: &Timing,
    retry: &Retry,
    site: u64,
    task: Task,
    start: u64,
) -> u64 {
    let ran = task.runtime().wrapping_sub(retry.runtime_ns);
    let is_retry = timing.is_retrying != 0
        && retry.site == site
        && ran < RETRY_RUN_NS + start.saturating_sub(retry.from) / 256;
    if is_retry { retry.from.min(start) } else { start }
}

#[inline(never)]
pub(super) fn examine(context: *mut c_void, timing: &mut Timing, ended: &Ended) {
    let Some(thread) = threads::known(Task::current_address()) else { return };
    let Some(recorded_ns) = recording_start().map(|from| ended.now.saturating_sub(from)) else {
        return;
    };
    let duration_ns = ended.length_ns.min(recorded_ns);
    let mut wait = Wait {
        duration_ns,
        runnable_ns: ended.runnable_ns.min(duration_ns),
        with_retries_ns: duration_ns,
        ..Wait::default()
    };
    let site = if ended.slept == 0 {
        wait.habit.flags = flag::ROUTINE;
        PREEMPTED
    } else {
        note_sleep(timing, thread, ended.now, &mut wait)
    };
    let is_long = duration_ns >= setting!(waits.threshold_ns);
    let ends_retries = setting!(waits.stall_ns) != 0
        && timing.is_retrying == 0
        && wait.with_retries_ns >= setting!(waits.stall_ns)
        && !wait.habit.has(flag::ROUTINE);
    if is_long || ends_retries {
        send(context, site, ended.now, &mut wait);
    }
    if setting!(waits.stall_ns) != 0 && wait.runnable_ns >= NOTED_NS {
        contention::note(context, &mut thread.contention, ended.now, wait.runnable_ns);
    }
}

/// Fills in how the wait compares with earlier ones, and returns its site.
#[inline(never)]
fn note_sleep(timing: &mut Timing, thread: &mut Thread, now: u64, wait: &mut Wait) -> u64 {
    let (task, length_ns, start) = (Task::current(), wait.duration_ns, now - wait.duration_ns);
    let call = arch::system_call(task);
    let (site, was_woken) = (site_of(task, &call), thread.woken_at >= start);
    let from = start_with_retries(timing, &thread.retry, site, task, start);
    let is_long = length_ns >= setting!(waits.threshold_ns);
    let may_be_retried =
        is_long || from != start || (call.futex_timeout != 0 && length_ns >= NOTED_NS);
    let is_retrying = setting!(waits.stall_ns) != 0 && may_be_retried && !was_woken;
    timing.is_retrying = is_retrying.into();
    thread.retry = Retry { from, runtime_ns: task.runtime(), site, futex: call.futex };
    (wait.futex, wait.with_retries_ns) = (call.futex, now - from);

    let judged_ns = if was_woken { now - from } else { length_ns };
    let counts_as_long = judged_ns >= setting!(waits.threshold_ns);
    if counts_as_long {
        wait.habit = thread.sites.judge(site, judged_ns, now);
        wait.habit.flags |= if task.sleeps() >= SEASONED_SLEEPS { flag::SEASONED } else { 0 };
    }
    let stands_for = if length_ns < NOTED_NS { SHORT_WAITS_PER_NOTE } else { 1 };
    thread.sites.note(site, judged_ns, stands_for * length_ns, counts_as_long.then_some(now));
    site
}

#[inline(never)]
fn send(context: *mut c_void, site: u64, now: u64, wait: &mut Wait) {
    let Some(ids) = scope::current() else { return };
    let is_long = wait.duration_ns >= setting!(waits.threshold_ns);
    wait.count = 1;
    if !wait.habit.has(flag::ROUTINE) && !allowance::admits(ids.pid, allowance::UNUSUAL_WAITS, now)
    {
        wait.habit.flags |= flag::OVER_ALLOWANCE;
        wait.count = allowance::thin(ids.pid, site | allowance::EXCESS, wait.duration_ns, now);
    } else if wait.habit.has(flag::ROUTINE) {
        wait.count = allowance::thin(ids.pid, site & !allowance::EXCESS, wait.duration_ns, now);
    }
    if wait.count == 0 {
        return;
    }
    let tag = if is_long { tag::WAIT } else { tag::RETRIED_WAIT };
    let Some(scratch) = Scratch::begin_for(wait.count.into(), tag, Task::current(), ids) else {
        return;
    };
    scratch.record.header.time_ns = now;
    scratch.record.header.set_payload(*wait);
    scratch.take_kernel_stack(context, MAX_KERNEL_FRAMES);
    scratch.take_user_stack();
    scratch.send();
}
