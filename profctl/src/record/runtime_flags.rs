//! Makes the runtimes among a command's descendants name their code, and removes what that leaves.
//!
//! The flags go into the environment, so they also reach a runtime that a script starts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use profiler_agent::runtimes::jit::{ENGINES, perf_map_path};

pub struct RuntimeFlags {
    since: SystemTime,
}

impl RuntimeFlags {
    pub fn add_to(command: &mut Command) -> Self {
        for (variable, flags) in ENGINES.map(|runtime| runtime.environment()) {
            // The user's own come last, and so win.
            let own = std::env::var_os(variable);
            command.env(
                variable,
                [flags.into()].into_iter().chain(own).collect::<Vec<OsString>>().join(" ".as_ref()),
            );
        }
        // The clock that stamps files lags a little.
        Self { since: SystemTime::now() - Duration::from_millis(20) }
    }

    /// `started` has each program that ran, by pid and working directory.
    pub fn tidy(&self, started: &BTreeSet<(u32, PathBuf)>) {
        for (pid, directory) in started {
            let map = perf_map_path(*pid);
            if self.made(&map) {
                let litter = ENGINES.iter().flat_map(|runtime| runtime.litter(*pid, directory));
                litter
                    .chain([map])
                    .filter(|path| self.made(path))
                    .for_each(|path| drop(fs::remove_file(path)));
            }
        }
    }

    fn made(&self, path: &std::path::Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|file| {
            file.is_file() && file.modified().is_ok_and(|time| time >= self.since)
        })
    }
}
