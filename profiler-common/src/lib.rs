//! What the BPF programs and the agent share: record layouts and the unwind step.
//!
//! Internal to the profiler. Nothing here is a stable API.

#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod arch;
pub mod calls;
pub mod process;
pub mod record;
pub mod runtimes;
pub mod settings;
pub mod thread;
pub mod unwind;
