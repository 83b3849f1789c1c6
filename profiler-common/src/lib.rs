//! What the BPF programs and the agent share: record layouts and the unwind step.
//!
//! Internal to the profiler. Nothing here is a stable API.

#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod allocations;
pub mod arch;
pub mod calls;
pub mod process;
pub mod record;
pub mod runtimes;
pub mod settings;
pub mod sites;
pub mod thinning;
pub mod thread;
pub mod unwind;

/// 2^64 divided by the golden ratio: multiplying by it spreads low bits over the whole word.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
