//! The kernel's own account of the time that BPF programs have run.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;

/// The kernel keeps the account for as long as this lives.
pub struct Accounting {
    _enabled: OwnedFd,
}

impl Accounting {
    pub fn start() -> Self {
        Self { _enabled: aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap() }
    }

    /// Over all programs that one process holds.
    pub fn nanoseconds(&self, pid: &str) -> f64 {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
        let programs = descriptors.filter_map(|entry| {
            let info = fs::read_to_string(entry.ok()?.path()).ok()?;
            let field = |name| {
                info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
            };
            Some((field("prog_id:")?, field("run_time_ns:")? as f64))
        });
        BTreeMap::from_iter(programs).values().sum()
    }
}
