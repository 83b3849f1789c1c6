//! What BPF remembers about a thread between its context switches.

use bytemuck::{Pod, Zeroable};

use crate::sites::Sites;

/// So many threads keep their [`Timing`] in an array, which is quicker to reach than a hash map.
pub const TIMING_SLOTS: u32 = 8 << 10;

/// The slot for the task at this address.
#[inline(always)]
pub fn slot_of(address: u64) -> u32 {
    (address.wrapping_mul(crate::SPREAD) >> (u64::BITS - TIMING_SLOTS.ilog2())) as u32
}

/// All that a short wait touches. It fills one cache line.
///
/// The kernel may skip a probe. So this also holds the kernel's own counts for the thread, by which
/// the next probe can tell that one was skipped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Timing {
    /// The address of the task whose slot this is. Zero in a free slot.
    pub owner: u64,
    /// When it left its CPU. Zero while it runs.
    pub left_at: u64,
    /// From this value of the kernel's tick counter on, it matters who wakes the thread.
    pub watch_from_tick: u32,
    /// Non-zero while [`Thread::retry`] is under way.
    pub is_retrying: u8,
    /// In a slot, non-zero once some thread has found it taken. Only then must the hash map be searched.
    pub is_shared: u8,
    /// Non-zero while it repeats one wait of so many ticks, at the site whose digest is `poll_site`.
    pub poll_ticks: u16,
    /// When it last regained a CPU, or zero if that was never seen. The switches, the CPU time
    /// and the run delay are the kernel's counts for it at that time.
    pub resumed_at: u64,
    pub switches: u32,
    pub voluntary_switches: u16,
    pub poll_site: u16,
    pub runtime_ns: u64,
    pub run_delay_ns: u64,
    /// The sum of its waits, for timed calls.
    pub off_cpu_ns: u64,
}

/// Waits at one site that time out and begin again at once. Together they are one wait for one thing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Retry {
    pub from: u64,
    /// The thread's CPU time at the end of the last of them.
    pub runtime_ns: u64,
    pub site: u64,
    /// The address of the futex that they were for, or 0.
    pub futex: u64,
}

/// A stretch of time in which the thread was often runnable and had no CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Contention {
    pub from: u64,
    pub until: u64,
    pub delayed_ns: u64,
    /// The part of that in which a cgroup of the thread was throttled.
    pub throttled_ns: u64,
    /// Throttling in its first wait that may be from before. It counts once a later wait confirms it.
    pub doubtful_ns: u64,
    /// The thread's CPU time at `from`.
    pub runtime_ns: u64,
    /// For how long its cgroups had ever been throttled, at `until`.
    pub cgroups_throttled_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// It is used only if another thread has this one's slot in the array.
    pub timing: Timing,
    /// When a system call of another thread last woke it from a wait that was being watched.
    pub woken_at: u64,
    pub retry: Retry,
    pub sites: Sites,
    pub contention: Contention,
}
