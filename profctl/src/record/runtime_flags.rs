//! Makes a runtime whose frames cannot be read directly name its code, and removes what that leaves.
//!
//! The flags go into the environment, so they also reach a runtime that a script starts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use profiler_agent::runtimes::ENGINES;
use profiler_agent::runtimes::jit::{Engine, perf_map_path};

pub struct RuntimeFlags {
    since: SystemTime,
}

/// The directory above the `bin` from which a shell would start the program.
fn prefix_of(program: &Path) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_bare = program.parent() == Some("".as_ref());
    let in_path = || {
        std::env::split_paths(&path)
            .map(|directory| directory.join(program))
            .find(|file| file.is_file())
    };
    let file = if is_bare { in_path()? } else { program.into() };
    Some(file.canonicalize().ok()?.ancestors().nth(2)?.into())
}

impl RuntimeFlags {
    pub fn add_to(command: &mut Command) -> Self {
        let started = PathBuf::from(command.get_program());
        let needs_flags = |engine: &&dyn Engine| {
            let is_it = started.file_name().is_some_and(|name| name == engine.program());
            let program = if is_it { &started } else { Path::new(engine.program()) };
            prefix_of(program).is_some_and(|prefix| engine.needs_flags(&prefix))
        };
        for (variable, flags) in ENGINES.into_iter().filter(needs_flags).map(Engine::environment) {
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

    fn made(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|file| {
            file.is_file() && file.modified().is_ok_and(|time| time >= self.since)
        })
    }
}
