//! How much each process may send about its waits, so that no process can crowd out another.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_get_prandom_u32;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use bytemuck::Zeroable;
use profiler_common::record::Wait;
use profiler_common::thinning::Thinning;

use crate::maps::{SIZED_AT_LOAD, SPREAD, setting};
use crate::sources::limit;

/// What an allowance is for. Higher numbers are for groups of like waits that are thinned.
pub const UNUSUAL_WAITS: u32 = 0;
pub const WAKE_UPS: u32 = 1;
pub const CONTENTION: u32 = 2;
pub const THROTTLING: u32 = 3;
const FIRST_GROUP: u32 = 4;
/// A process has at most 2 to the power of this many groups of routine waits.
const GROUP_BITS: u32 = 6;
/// A bit of a site, which keeps the unusual waits beyond the allowance apart from the routine ones.
pub const EXCESS: u64 = 2;

/// No process has this pid. Its allowances are those of the whole host.
pub const HOST: u32 = 0;
/// A stall ends many waits at once, so the allowance of this much time can be used in one burst.
const BURST_NS: u64 = 5_000_000_000;
/// A group of like waits gets this fraction of the configured rate, and the host that multiple.
const GROUPS_PER_RATE: u32 = 10;
const RATES_PER_HOST: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct Allowance {
    whole_at: u64,
    thinning: Thinning,
}

/// By pid and purpose. An entry that is pushed out starts afresh.
#[map]
static ALLOWANCES: LruHashMap<u64, Allowance> = LruHashMap::with_max_entries(SIZED_AT_LOAD, 0);

#[inline(always)]
fn allowance(pid: u32, purpose: u32) -> Option<&'static mut Allowance> {
    let key = u64::from(pid) << 32 | u64::from(purpose);
    let found = ALLOWANCES.get_ptr_mut(key).or_else(|| {
        let _ = ALLOWANCES.insert(key, Allowance::zeroed(), BPF_NOEXIST.into());
        ALLOWANCES.get_ptr_mut(key)
    });
    // SAFETY: the memory of an entry stays valid, and CPUs that race on one misplace one event.
    found.map(|allowance| unsafe { &mut *allowance })
}

#[inline(never)]
pub fn admits(pid: u32, purpose: u32, now: u64) -> bool {
    let interval_ns = setting!(waits.limit.interval_ns);
    interval_ns == 0
        || allowance(pid, purpose)
            .is_none_or(|found| limit::spend(&mut found.whole_at, interval_ns, BURST_NS, now))
}

/// Sets the wait's count to how many it stands for, or to 0 to leave it out. Returns how many like
/// waits in a second are beyond the process's allowance.
#[inline(never)]
pub fn thin(pid: u32, site: u64, wait: &mut Wait, now: u64) -> u32 {
    let per_second = setting!(waits.per_second);
    if per_second == 0 {
        return 0;
    }
    // Waits of one site and of like length stand in for each other well.
    let size = [1 << 28, 1 << 30, 1 << 32, 1 << 34]
        .map(|bound| wait.duration_ns.saturating_sub(bound).min(1));
    let like = (site ^ size.iter().sum::<u64>() << 60).wrapping_mul(SPREAD);
    let group = ((like >> (u64::BITS - GROUP_BITS)) << 2 | site & EXCESS) as u32;
    let kept_per_second = per_second.div_ceil(GROUPS_PER_RATE);
    let group_size = weigh(pid, FIRST_GROUP + group, kept_per_second, now, &mut wait.count);
    if wait.count != 0 {
        let mut like_groups = 1;
        weigh(HOST, FIRST_GROUP, RATES_PER_HOST * per_second, now, &mut like_groups);
        wait.count = wait.count.saturating_mul(like_groups);
    }
    group_size.saturating_sub(1).saturating_mul(kept_per_second)
}

/// Changes `count` as [`Thinning::weigh`] says, and returns the size of the groups.
#[inline(never)]
fn weigh(pid: u32, purpose: u32, per_second: u32, now: u64, count: &mut u32) -> u32 {
    let Some(Allowance { thinning, .. }) = allowance(pid, purpose) else { return 0 };
    // SAFETY: the helper has no preconditions.
    *count = thinning.weigh(*count, per_second, now, || unsafe { bpf_get_prandom_u32() });
    thinning.wanted_size()
}
