//! Rate limits on what is sent to the agent.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_common::record::RateLimit;

use crate::maps::{SIZED_AT_LOAD, count};

/// A burst may use up this much of the allowance at once.
const BURST_NS: u64 = 1_000_000_000;

/// For each rule for calls, the time at which its allowance is whole again. CPUs may race on one, which
/// lets an event too many through.
#[map]
static BUCKETS: Array<u64> = Array::with_max_entries(SIZED_AT_LOAD, 0);

/// Takes one event from an allowance that is whole again at `whole_at`, if that has room.
#[inline(always)]
pub fn spend(whole_at: &mut u64, interval_ns: u64, burst_ns: u64, now: u64) -> bool {
    let from = now.max(*whole_at);
    let has_room = from - now < burst_ns;
    if has_room {
        *whole_at = from + interval_ns;
    }
    has_room
}

/// An event that is refused counts as taken and lost.
#[inline(always)]
pub fn admits(rule: u32, limit: RateLimit, tag: u8, now: u64) -> bool {
    let Some(whole_at) = BUCKETS.get_ptr_mut(rule) else { return true };
    // SAFETY: the entry lives as long as the map.
    let whole_at = unsafe { &mut *whole_at };
    if spend(whole_at, limit.interval_ns, BURST_NS, now) {
        return true;
    }
    count(tag, |counters| {
        counters.taken += 1;
        counters.rate_limit += 1;
    });
    false
}
