//! Compares a wait with the earlier ones of its thread, and sends it if it is long.

use profiler_common::record::{Wait, tag};
use profiler_common::sites::{self, flag};
use profiler_common::thread::{Retry, Thread, Timing};

use super::{NOTED_NS, SHORT_WAITS_PER_NOTE, allowance, polls, recording_start};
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

/// Notes a wait of the current thread that has just ended, and returns whether a record of it has
/// been begun. `slept` is false if the thread was only preempted. It stands for `weight` waits.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn begin_wait_record(
    now: u64,
    length_ns: u64,
    runnable_ns: u64,
    slept: bool,
    weight: u32,
) -> bool {
    examine(now, length_ns, runnable_ns, slept, weight).is_some()
}

#[inline(always)]
fn examine(now: u64, length_ns: u64, runnable_ns: u64, slept: bool, weight: u32) -> Option<()> {
    let is_long = |length_ns| length_ns >= setting!(waits.threshold_ns);
    (slept || is_long(length_ns)).then_some(())?;
    let duration_ns = length_ns.min(now.saturating_sub(recording_start()?));
    let mut wait = Wait {
        duration_ns,
        runnable_ns: runnable_ns.min(duration_ns),
        with_retries_ns: duration_ns,
        count: weight,
        ..Wait::default()
    };
    let (site, ends_retries) = if slept {
        let address = Task::current_address();
        let timing = threads::timing(address)?;
        let site = note_sleep(timing, threads::known(address)?, now, &mut wait);
        let ends_retries = setting!(waits.stall_ns) != 0
            && timing.is_retrying == 0
            && wait.with_retries_ns >= setting!(waits.stall_ns)
            && !wait.habit.has(flag::ROUTINE);
        (site, ends_retries)
    } else {
        wait.habit.flags = flag::ROUTINE;
        (PREEMPTED, false)
    };
    ((is_long(duration_ns) || ends_retries) && begin_unless_thinned(site, now, &mut wait))
        .then_some(())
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
    let stands_for = if length_ns < NOTED_NS { SHORT_WAITS_PER_NOTE } else { wait.count.into() };
    thread.sites.note(site, judged_ns, stands_for * length_ns, counts_as_long.then_some(now));
    site
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin_unless_thinned(site: u64, now: u64, wait: *mut Wait) -> bool {
    // SAFETY: the caller passes a reference. The verifier takes it for one that may be null.
    unsafe { wait.as_mut() }.and_then(|wait| begin_record(site, now, wait)).is_some()
}

#[inline(always)]
fn begin_record(site: u64, now: u64, wait: &mut Wait) -> Option<()> {
    let ids = scope::current()?;
    let is_long = wait.duration_ns >= setting!(waits.threshold_ns);
    if wait.habit.has(flag::ROUTINE) {
        let per_second = allowance::thin(ids.pid, site & !allowance::EXCESS, wait, now);
        if site != PREEMPTED {
            polls::begin(threads::timing(Task::current_address())?, site, wait, per_second);
        }
    } else if !allowance::admits(ids.pid, allowance::UNUSUAL_WAITS, now) {
        wait.habit.flags |= flag::OVER_ALLOWANCE;
        allowance::thin(ids.pid, site | allowance::EXCESS, wait, now);
    }
    (wait.count != 0).then_some(())?;
    let tag = if is_long { tag::WAIT } else { tag::RETRIED_WAIT };
    let scratch = Scratch::begin_for(wait.count.into(), tag, Task::current(), ids)?;
    scratch.record.header.time_ns = now;
    scratch.record.header.set_payload(*wait);
    Some(())
}
