//! The kernel's own account of the time that BPF programs have run.

use std::os::fd::OwnedFd;

/// The kernel keeps the account for as long as this lives.
pub struct Accounting {
    _enabled: OwnedFd,
}

impl Accounting {
    pub fn start() -> Self {
        Self { _enabled: aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap() }
    }
}
