//! The engines that can be made to write a perf map.

use std::path::{Path, PathBuf};

use profiler_model::Line;

/// What differs between engines.
pub trait Engine: Sync {
    /// The module of its frames.
    fn name(&self) -> &'static str;
    /// OpenTelemetry's word for its frames.
    fn frame_type(&self) -> &'static str;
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
