//! A short cut for the threads of a large pool that only wake on a timer.
//!
//! Nearly all of their waits would be thinned out, after cache misses that cost more than the thread's
//! own work. So while such a thread repeats one wait, only one in [`WAITS_PER_NOTE`] is examined.

use aya_ebpf::helpers::bpf_get_prandom_u32;
use profiler_common::thread::Timing;

use super::long::{RETRY_RUN_NS, site_of};
use crate::arch;
use crate::maps::{SPREAD, setting};
use crate::sources::threads::{self, tick};
use crate::task::Task;

const WAITS_PER_NOTE: u32 = 16;
/// With fewer like waits a second beyond the allowance, chance would show in their total.
const MIN_PER_SECOND: u32 = 2000;

#[inline(always)]
fn digest(site: u64) -> u16 {
    (site.wrapping_mul(SPREAD) >> 48) as u16
}

/// A thread that retries is watched from the start of each wait.
#[inline(always)]
fn waited_ticks(timing: &Timing) -> u32 {
    tick().wrapping_sub(timing.watch_from_tick)
}

/// Takes the short cut from now on, if the routine wait that has just timed out is one of very many.
#[inline(always)]
pub fn begin(timing: &mut Timing, site: u64, like_waits_per_second: u32) {
    if timing.is_retrying != 0 && like_waits_per_second >= MIN_PER_SECOND {
        timing.poll_ticks = waited_ticks(timing).try_into().unwrap_or(0);
        timing.poll_site = digest(site);
    }
}

/// Whether the thread polls, and has now waited for as long as it does each time.
#[inline(always)]
pub fn is_due(timing: &Timing) -> bool {
    let usual = u32::from(timing.poll_ticks);
    usual != 0 && waited_ticks(timing).abs_diff(usual) <= 1 + usual / 32
}

/// Returns for how many waits the one that the current thread has just ended stands, or 0 to leave it out.
#[inline(never)]
pub fn weigh(timing: &mut Timing, length_ns: u64) -> u32 {
    let task = Task::current();
    let is_another_poll = is_due(timing)
        && length_ns >= setting!(waits.threshold_ns)
        && task.runtime().wrapping_sub(timing.runtime_ns) < RETRY_RUN_NS
        && digest(site_of(task, &arch::system_call(task))) == timing.poll_site;
    // SAFETY: the helper has no preconditions.
    if is_another_poll && !unsafe { bpf_get_prandom_u32() }.is_multiple_of(WAITS_PER_NOTE) {
        return 0;
    }
    end(timing, task.address());
    if is_another_poll { WAITS_PER_NOTE } else { 1 }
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
