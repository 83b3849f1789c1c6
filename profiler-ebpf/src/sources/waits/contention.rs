//! Finds the stretches in which a thread wanted a CPU and mostly had none. They come as many waits
//! that are each below the threshold.

use profiler_common::record::{Delay, tag};
use profiler_common::thread::Contention;

use super::allowance::{self, CONTENTION, HOST, THROTTLING};
use super::recording_start;
use crate::maps::{count, setting};
use crate::scope;
use crate::sources::threads;
use crate::task::Task;
use crate::walk::Scratch;

/// A younger thread is a short job among others, and is reported only if a quota stops it.
const MIN_AGE_NS: u64 = 1_000_000_000;

/// Notes that the current thread has been runnable for the last `runnable_ns`, and returns whether a
/// record has been begun.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn begin_contention_record(now: u64, runnable_ns: u64) -> bool {
    // A build has very many such threads, and no stretch of theirs could be reported yet.
    let task = Task::current();
    if now.saturating_sub(task.created_at()) < MIN_AGE_NS / 2 && task.cgroups_throttled() == 0 {
        return false;
    }
    let Some(recorded_ns) = recording_start().map(|from| now.saturating_sub(from)) else {
        return false;
    };
    threads::known(Task::current_address())
        .is_some_and(|thread| note(&mut thread.contention, now, runnable_ns.min(recorded_ns)))
}

#[inline(always)]
fn note(stretch: &mut Contention, now: u64, runnable_ns: u64) -> bool {
    let (task, stall_ns, began) = (Task::current(), setting!(waits.stall_ns), now - runnable_ns);
    let is_over = began.saturating_sub(stretch.until) > stall_ns
        || began.saturating_sub(stretch.from) > 3 * stall_ns;
    let awake_ns = task.runtime().wrapping_sub(stretch.runtime_ns) + stretch.delayed_ns;
    let has_slept = began.saturating_sub(stretch.from).saturating_sub(awake_ns) > stall_ns;
    if is_over {
        restart(stretch, task, began);
    }
    let throttled = task.cgroups_throttled();
    let throttled_ns = throttled.saturating_sub(stretch.cgroups_throttled_ns).min(runnable_ns);
    // The cgroup may have been throttled while this thread slept, and not in this wait.
    let is_doubtful = is_over && has_slept && 2 * throttled_ns >= runnable_ns;
    if is_doubtful {
        stretch.doubtful_ns = throttled_ns;
    } else if throttled_ns != 0 {
        stretch.throttled_ns += throttled_ns + core::mem::take(&mut stretch.doubtful_ns);
    }
    stretch.delayed_ns += runnable_ns;
    (stretch.until, stretch.cgroups_throttled_ns) = (now, throttled);
    if stretch.delayed_ns - stretch.doubtful_ns < stall_ns {
        return false;
    }
    let (duration_ns, age) = (now - stretch.from, now.saturating_sub(task.created_at()));
    let is_starved = 2 * stretch.delayed_ns >= duration_ns && age >= MIN_AGE_NS;
    let is_throttled = 3 * stretch.throttled_ns >= duration_ns;
    let is_begun = (is_starved || is_throttled) && begin_record(stretch).is_some();
    restart(stretch, task, now);
    is_begun
}

#[inline(always)]
fn restart(stretch: &mut Contention, task: Task, from: u64) {
    (stretch.from, stretch.runtime_ns) = (from, task.runtime());
    (stretch.delayed_ns, stretch.throttled_ns, stretch.doubtful_ns) = (0, 0, 0);
}

#[inline(always)]
fn begin_record(stretch: &Contention) -> Option<()> {
    let (task, ids, now) = (Task::current(), scope::current()?, stretch.until);
    // On a host that is overloaded as a whole, every thread would report. That must not hide a quota.
    let purpose = if stretch.throttled_ns == 0 { CONTENTION } else { THROTTLING };
    if !(allowance::admits(ids.pid, CONTENTION, now) && allowance::admits(HOST, purpose, now)) {
        count(tag::CONTENTION, |counters| {
            counters.taken += 1;
            counters.rate_limit += 1;
        });
        return None;
    }
    let scratch = Scratch::begin(tag::CONTENTION, task, ids)?;
    scratch.record.header.time_ns = now;
    scratch.record.header.set_payload(Delay {
        duration_ns: now - stretch.from,
        delayed_ns: stretch.delayed_ns,
        throttled_ns: stretch.throttled_ns,
        ran_ns: task.runtime().wrapping_sub(stretch.runtime_ns),
        earlier_delayed_ns: task.run_delay().saturating_sub(stretch.delayed_ns),
        earlier_ran_ns: stretch.runtime_ns,
    });
    Some(())
}
