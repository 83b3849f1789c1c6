//! The profiling pipeline and the daemon around it.
//!
//! A module uses only those listed before it in `docs/architecture.md`.
//!
//! Internal to the profiler. Nothing here is a stable API.

#![doc(hidden)]

pub mod ageing;
pub mod arch;
pub mod binaries;
pub mod blocking;
pub mod budget;
pub mod config;
pub mod credentials;
pub mod daemon;
pub mod elf;
pub mod events;
pub mod health;
pub mod history;
pub mod ids;
pub mod logging;
pub mod perf_data;
pub mod pipeline;
pub mod processes;
pub mod publish;
pub mod push;
pub mod runtimes;
#[allow(unsafe_code)]
pub mod sandbox;
pub mod serve;
pub mod sources;
pub mod symbols;
#[allow(unsafe_code)]
pub mod sys;
pub mod unwind;

use std::sync::{Mutex, MutexGuard, PoisonError};

use binaries::worker;

/// A thread that has panicked must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Files are parsed by child processes that run this same program. So a program that starts a
/// pipeline calls this first, and in such a child it does not return.
pub fn become_worker_if_asked() {
    binaries::file_access::serve_if_asked();
    worker::serve_if_asked::<sources::calls::Finder>();
    worker::serve_if_asked::<sources::allocations::Finder>();
    worker::serve_if_asked::<unwind::Compiler>();
    worker::serve_if_asked::<symbols::Resolver>();
}

#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
