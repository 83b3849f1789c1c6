//! A short cut for threads that only wake on a timer: those of a large pool, and any that has been idle for long.
//!
//! Examining one of their waits costs more than the thread's own work, and tells nothing new. So while such a
//! thread repeats one wait, only one in so many is examined, and stands for the others.

use profiler_common::record::Wait;
use profiler_common::thread::Timing;

use super::long::{RETRY_RUN_NS, site_of};
use crate::arch;
use crate::maps::{SPREAD, setting};
use crate::sources::threads::{self, tick};
use crate::task::Task;

const MAX_WEIGHT: u64 = 16;
/// In a pool with this many like waits a second beyond the allowance, each has the largest weight.
const POOL_PER_SECOND: u32 = 2000;
/// Any other thread must have polled for this long. Its total may then be off by the time between two notes.
const IDLE_NS: u64 = 3_000_000_000;
/// Divided by the configured rate, this is that time. The default rate makes it half a second.
const IDLE_NOTE_NS: u64 = 50_000_000_000;
/// This bit of [`Timing::poll_site`] is no part of the digest.
const IN_POOL: u16 = 1;

#[inline(always)]
fn digest(site: u64) -> u16 {
    (site.wrapping_mul(SPREAD) >> 48) as u16 & !IN_POOL
}

/// A thread that retries is watched from the start of each wait.
#[inline(always)]
fn waited_ticks(timing: &Timing) -> u32 {
    tick().wrapping_sub(timing.watch_from_tick)
}

/// Takes the short cut from now on, if the routine wait that has just timed out is one of very many.
#[inline(always)]
pub fn begin(timing: &mut Timing, site: u64, wait: &Wait, like_waits_per_second: u32) {
    let is_in_pool = like_waits_per_second >= POOL_PER_SECOND;
    let is_idle = wait.with_retries_ns >= IDLE_NS && setting!(waits.per_second) != 0;
    if timing.is_retrying != 0 && (is_in_pool || is_idle) {
        timing.poll_ticks = waited_ticks(timing).try_into().unwrap_or(0);
        timing.poll_site = digest(site) | if is_in_pool { IN_POOL } else { 0 };
    }
}

/// Whether the thread polls, and has now waited for as long as it does each time.
#[inline(always)]
pub fn is_due(timing: &Timing) -> bool {
    let usual = u32::from(timing.poll_ticks);
    usual != 0 && waited_ticks(timing).abs_diff(usual) <= 1 + usual / 32
}

/// Returns for how many waits the one that the current thread has just ended stands, or 0 to leave it out.
/// It sets `plain_site` to the site of a poll for a futex or for events.
#[inline(never)]
pub fn weigh(timing: &mut Timing, length_ns: u64, plain_site: &mut u64) -> u32 {
    let task = Task::current();
    let call = arch::system_call(task);
    let site = site_of(task, &call);
    let is_another_poll = is_due(timing)
        && length_ns >= setting!(waits.threshold_ns)
        && task.runtime().wrapping_sub(timing.runtime_ns) < RETRY_RUN_NS
        && digest(site) == timing.poll_site & !IN_POOL;
    let weight = match timing.poll_site & IN_POOL {
        _ if !is_another_poll => 1,
        IN_POOL => MAX_WEIGHT,
        _ => {
            let between_notes_ns = IDLE_NOTE_NS / u64::from(setting!(waits.per_second)).max(1);
            (between_notes_ns / length_ns.max(1)).clamp(1, MAX_WEIGHT)
        }
    };
    // The threads of a pool have started together, so each counts from another number.
    let number = task.sleeps().wrapping_add(task.address().wrapping_mul(SPREAD) >> 48);
    if !number.is_multiple_of(weight) {
        return 0;
    }
    if is_another_poll && (call.futex != 0 || call.waits_for_events) {
        *plain_site = site;
    }
    end(timing, task.address());
    weight as u32
}

/// Leaves the short cut, and brings the thread's entry up to the end of its last poll.
#[inline(always)]
pub fn end(timing: &mut Timing, address: u64) {
    if core::mem::take(&mut timing.poll_ticks) != 0
        && let Some(thread) = threads::known(address)
    {
        thread.retry.runtime_ns = timing.runtime_ns;
        thread.sites.note_repeats_until(thread.retry.site, timing.resumed_at);
    }
}
