//! What BPF remembers about a thread between its context switches.

use bytemuck::{Pod, Zeroable};

/// The kernel may skip a probe, as when it would nest in itself. So an entry also holds the
/// kernel's own counts for the thread, by which the next probe can tell that one was skipped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// When the thread was last seen to leave or regain a CPU. Zero if it never was.
    pub seen_at: u64,
    /// Non-zero if it was leaving.
    pub is_waiting: u64,
    /// Its number of context switches, and its CPU time, at `seen_at`.
    pub switches: u64,
    pub runtime_ns: u64,
    /// The time for which it had been runnable when it left, or [`Self::PREEMPTED`].
    pub run_delay_ns: u64,
    /// Its CPU time at the end of its last long wait.
    pub runtime_at_long_wait_ns: u64,
    /// For timed calls: when it left its CPU, or zero while it runs, and the sum of its waits.
    pub left_at: u64,
    pub off_cpu_ns: u64,
}

impl Thread {
    /// The thread did not go to sleep, so it is runnable for all of its wait.
    pub const PREEMPTED: u64 = u64::MAX;
}
