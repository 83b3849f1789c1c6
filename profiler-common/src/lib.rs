//! What the BPF programs and the agent share: record layouts and the unwind step.
//!
//! Internal to the profiler. Nothing here is a stable API.

#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod calls;
pub mod process;
pub mod python;
pub mod record;
pub mod settings;
pub mod thread;
pub mod unwind;
