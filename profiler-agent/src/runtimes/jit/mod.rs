//! Code that is made at run time, named from the perf maps and jitdump files that runtimes write.

mod code_map;
mod dump;
mod engine;
mod follow;
mod perf_map;
mod processes;

use std::collections::BTreeSet;

pub use engine::{Engine, states_other_version};
pub use perf_map::perf_map_path;
use profiler_model::{FrameKind, Totals};

use super::ENGINES;
use super::interface::{FrameNamer, Runtime, Setup};

pub struct GeneratedCode;

impl Runtime for GeneratedCode {
    fn frame_namer(&self, setup: Setup) -> Option<Box<dyn FrameNamer>> {
        Some(Box::new(processes::Jit::new(setup)))
    }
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
        Some(ENGINES.iter().find(|runtime| Some(runtime.module()) == name)?.advice(pid))
    });
    lines.take(MAX_LINES).collect()
}
