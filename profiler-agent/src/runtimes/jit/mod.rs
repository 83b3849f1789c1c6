//! Code that is made at run time, named from the perf maps and jitdump files that runtimes write.

mod code_map;
mod dump;
mod follow;
mod hotspot;
mod perf_map;
mod processes;
mod v8;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use processes::Jit;
use profiler_model::{FrameKind, Line, Totals};

/// What differs between runtimes.
pub trait Runtime: Sync {
    /// The module of its frames.
    fn name(&self) -> &'static str;
    /// By the name of a file that a process has mapped.
    fn recognises(&self, file_name: &str) -> bool;
    /// The variable through which it takes flags, and the flags that make it name its code.
    fn environment(&self) -> (&'static str, &'static str);
    /// What to do about a running process whose code has no names.
    fn advice(&self, pid: u32) -> String;
    /// From a name as it writes them.
    fn line(&self, symbol: &str) -> Line;
    /// Files that those flags make a process leave, beside its perf map.
    fn litter(&self, _pid: u32, _working_directory: &Path) -> Vec<PathBuf> {
        Vec::new()
    }
}

pub const RUNTIMES: [&dyn Runtime; 2] = [&v8::V8, &hotspot::HotSpot];

pub fn perf_map_path(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

/// A line for each process that has a known runtime and no name for most of its frames.
pub fn advice(totals: &Totals) -> BTreeSet<String> {
    const MAX_LINES: usize = 5;
    let mut balance = std::collections::BTreeMap::<_, i128>::new();
    for ((_, labels, stack), weight) in totals.iter() {
        for frame in stack.frames.iter().filter(|frame| frame.kind == FrameKind::Jit) {
            let sign = if frame.lines.is_empty() { 1 } else { -1 };
            *balance
                .entry((labels.pid, frame.module.as_ref().map(|module| &*module.path)))
                .or_default() += sign * i128::from(weight.nanos);
        }
    }
    let unnamed = balance.into_iter().filter(|((pid, _), balance)| *pid != 0 && *balance > 0);
    let lines = unnamed.filter_map(|((pid, name), _)| {
        Some(RUNTIMES.iter().find(|runtime| Some(runtime.name()) == name)?.advice(pid))
    });
    lines.take(MAX_LINES).collect()
}
