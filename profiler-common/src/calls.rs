//! What the probes on functions share with the agent.

use bytemuck::{Pod, Zeroable};

use crate::record::RateLimit;
use crate::settings::CgroupFilter;

/// So many open calls fit into an array, which is quicker to reach than a hash map.
pub const CALL_SLOTS: u32 = 4096;

/// What is done with a call.
pub mod mode {
    pub const COUNT: u32 = 1;
    /// Each entry is sent, with its caller.
    pub const TRACE: u32 = 2;
    pub const HISTOGRAM: u32 = 3;
    /// Each call that reaches its rule's threshold is sent.
    pub const SLOW: u32 = 4;
}

/// How a return finds its entry.
pub mod pairing {
    /// By thread and stack pointer, which has passed the return address at the return.
    pub const KPROBE: u8 = 0;
    /// By thread and depth of recursion. Not every kernel gives these probes a stack pointer.
    pub const KPROBE_MULTI: u8 = 1;
    /// By thread and the address of the trampoline's frame.
    pub const TRAMPOLINE: u8 = 2;
    /// A user function's call is found by its thread and stack pointer.
    pub const USER: u8 = 3;
    /// By coroutine and distance from the top of its stack, since both thread and stack can change.
    pub const COROUTINE: u8 = 4;
    /// As [`USER`], but on the instruction after a call, where the return address has been popped.
    pub const AFTER_CALL: u8 = 5;
    /// On a jump to such an instruction. It ends no call, and drops one that never returned, which
    /// the probe after the call would otherwise take for its own.
    pub const AROUND_CALL: u8 = 6;
}

/// The cookie of each attachment.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Site {
    pub function: u32,
    pub rule: u16,
    pub pairing: u8,
    pub padding: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CallRule {
    /// Zero while probes are being attached or removed.
    pub armed: u64,
    pub threshold_ns: u64,
    /// An id of zero stands for every cgroup.
    pub cgroup: CgroupFilter,
    pub limit: RateLimit,
}

/// Each doubling is split into 2^this many buckets.
const FINE_BITS: u32 = 4;
pub const FINE_BUCKETS: usize = 64 << FINE_BITS;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Histogram {
    pub sum_ns: u64,
    /// By [`log2`] of the duration, in the unit that is displayed.
    pub rows: [u64; 64],
    /// These counts are indexed by [`fine_bucket`], and give the percentiles.
    pub fine: [u64; FINE_BUCKETS],
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.fine.iter().sum()
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        self.sum_ns -= earlier.sum_ns;
        let counts = self.rows.iter_mut().chain(&mut self.fine);
        counts
            .zip(earlier.rows.iter().chain(&earlier.fine))
            .for_each(|(count, before)| *count -= before);
        self
    }

    /// The duration that `share` of the calls did not exceed. `None` if there were no calls.
    pub fn percentile(&self, share: f64) -> Option<u64> {
        let (wanted, mut seen) = (share * self.count() as f64, 0);
        let bucket = self.fine.iter().position(|count| {
            seen += count;
            seen > 0 && seen as f64 >= wanted
        });
        bucket.map(fine_bucket_middle)
    }
}

/// Rounded down, and 0 for 0. BPF has no instruction for it, and this needs no branch.
#[inline(always)]
pub fn log2(mut value: u64) -> u64 {
    let mut result = 0;
    for bits in [32, 16, 8, 4, 2, 1] {
        let shift = ((value >> bits).wrapping_neg() >> 63) * bits;
        (value, result) = (value >> shift, result | shift);
    }
    result
}

#[inline(always)]
pub fn fine_bucket(nanos: u64) -> usize {
    let shift = log2(nanos >> FINE_BITS);
    ((shift << FINE_BITS) + (nanos >> shift)) as usize % FINE_BUCKETS
}

/// The middle of a bucket, which is within 1/32 of any duration in it.
fn fine_bucket_middle(bucket: usize) -> u64 {
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    (((bucket - (shift << FINE_BITS)) as u64) << shift) + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_close_to_each_duration_in_it() {
        let durations = (0..63).flat_map(|bits| [(1u64 << bits) - 1, 1 << bits, (3 << bits) / 2]);
        for nanos in durations.chain(0..2000) {
            assert_eq!(log2(nanos), u64::from(nanos.max(1).ilog2()));
            assert!(
                fine_bucket_middle(fine_bucket(nanos)).abs_diff(nanos) <= nanos / 32,
                "{nanos}"
            );
        }
    }
}
