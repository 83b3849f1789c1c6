//! Rate limits on what is sent to the agent.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_common::record::RateLimit;

use crate::maps::{SIZED_AT_LOAD, count};

/// A burst may use up this much of the allowance at once.
const BURST_NS: u64 = 1_000_000_000;

/// For each bucket, the time at which its allowance is whole again. CPUs may race on one, which
/// lets an event too many through.
#[map]
static BUCKETS: Array<u64> = Array::with_max_entries(SIZED_AT_LOAD, 0);

/// An event that is refused counts as taken and lost.
#[inline(always)]
pub fn admits(bucket: u32, limit: RateLimit, tag: u8, now: u64) -> bool {
    let Some(whole_at) = BUCKETS.get_ptr_mut(bucket) else { return true };
    // SAFETY: the entry lives as long as the map.
    let whole_at = unsafe { &mut *whole_at };
    let from = now.max(*whole_at);
    if from - now < BURST_NS {
        *whole_at = from + limit.interval_ns;
        return true;
    }
    count(tag, |counters| {
        counters.taken += 1;
        counters.rate_limit += 1;
    });
    false
}
