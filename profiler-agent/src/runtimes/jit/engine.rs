//! The engines that can be made to write a perf map.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use profiler_model::Line;

/// Reads the first number after `key` in a file, and says whether it is outside `readable`.
pub fn states_other_version(file: &Path, key: &str, readable: RangeInclusive<u32>) -> bool {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let digits = text.split_once(key).and_then(|(_, rest)| {
        rest.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty())
    });
    digits.and_then(|digits| digits.parse().ok()).is_some_and(|major| !readable.contains(&major))
}

/// What differs between engines.
pub trait Engine: Sync {
    /// The module of its frames.
    fn module(&self) -> &'static str;
    /// The command that starts it.
    fn program(&self) -> &'static str;
    /// Whether the installation in this directory states a version whose frames cannot be read directly.
    fn needs_flags(&self, prefix: &Path) -> bool;
    /// Tells from the name of a mapped file whether the process runs this engine.
    fn recognises(&self, file_name: &str) -> bool;
    /// The variable through which it takes flags, and the flags that make it name its code.
    fn environment(&self) -> (&'static str, &'static str);
    /// What to do about a running process whose code has no names.
    fn advice(&self, pid: u32) -> String;
    /// Splits a name that this engine wrote into a function, a file and a line.
    fn line(&self, symbol: &str) -> Line;
    /// Files that those flags make a process leave, beside its perf map.
    fn litter(&self, _pid: u32, _working_directory: &Path) -> Vec<PathBuf> {
        Vec::new()
    }
}
