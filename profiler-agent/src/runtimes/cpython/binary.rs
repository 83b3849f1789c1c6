//! Recognises the interpreter in a file, by exported symbols alone. It runs in a worker.

use std::ops::Range;

use object::{Object, ObjectSymbol};
use profiler_common::runtimes::cpython::Interpreter;
use serde::{Deserialize, Serialize};

use super::versions;
use crate::arch;
use crate::elf::eh_frame::EhFrames;
use crate::elf::{Elf, Segments};
use crate::ids::FileOffset;

/// Byte offsets in the `_Py_DebugOffsets` that `_PyRuntime` starts with since 3.13.
const STATED_INTERPRETERS: u64 = 40;
const STATED_NEXT: u64 = 64;
const STATED_THREADS: u64 = 72;
const MAX_PARTS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub(super) minor: u8,
    /// From the evaluation function to the pointer to the first interpreter, in memory.
    to_interpreters: u64,
    /// In an interpreter, of the next one and of its first thread.
    interpreter_offsets: [u32; 2],
    /// The evaluation function, and then the cold parts that the compiler split off. File offsets.
    evaluation: Vec<Range<FileOffset>>,
}

impl Build {
    pub fn of(elf: &Elf, segments: &Segments) -> Option<Self> {
        let symbol = |name| {
            elf.dynamic_symbols()
                .chain(elf.symbols())
                .find(|symbol| symbol.name() == Ok(name) && !symbol.is_undefined())
        };
        let word = |address| segments.word(elf.data(), address);
        let (runtime, evaluate) =
            (symbol("_PyRuntime")?.address(), symbol("_PyEval_EvalFrameDefault")?);
        let minor = match symbol("Py_Version") {
            // Only free-threaded builds have this, and their objects are laid out differently.
            _ if symbol("_Py_MergeZeroLocalRefcount").is_some() => return None,
            Some(version) => (word(version.address())? >> 16) as u8,
            None if symbol("Py_NewRef").is_some() => 10,
            None => symbol("PyFrame_GetCode").map(|_| 9)?,
        };
        let known = versions::of(minor)?;
        let [interpreters, next, threads] = if minor >= 13 {
            [STATED_INTERPRETERS, STATED_NEXT, STATED_THREADS]
                .map(|offset| word(runtime.wrapping_add(offset)).unwrap_or(0))
        } else {
            [
                known.interpreters,
                known.layout.interpreter_next.into(),
                known.layout.interpreter_threads.into(),
            ]
        };
        let hot = evaluate.address()..evaluate.address().checked_add(evaluate.size())?;
        let parts = [hot.clone()].into_iter().chain(cold_parts(elf, segments, hot.clone()));
        let in_file = |part: Range<u64>| {
            segments.offset_of(part.start).map(|start| start..start + (part.end - part.start))
        };
        Some(Self {
            minor,
            to_interpreters: runtime.wrapping_add(interpreters).wrapping_sub(hot.start),
            interpreter_offsets: [next.try_into().ok()?, threads.try_into().ok()?],
            evaluation: parts.take(MAX_PARTS).map(in_file).collect::<Option<_>>()?,
        })
    }

    pub(super) fn evaluates_at(&self, file_offset: FileOffset) -> bool {
        self.evaluation.iter().take(MAX_PARTS).any(|part| part.contains(&file_offset))
    }

    /// `bias` is an address in the file's code minus its file offset.
    pub fn interpreter(&self, bias: u64) -> Option<Interpreter> {
        let [interpreter_next, interpreter_threads] = self.interpreter_offsets;
        Some(Interpreter {
            list: bias
                .wrapping_add(self.evaluation.first()?.start.0)
                .wrapping_add(self.to_interpreters),
            layout: profiler_common::runtimes::cpython::Layout {
                interpreter_next,
                interpreter_threads,
                ..versions::of(self.minor)?.layout
            },
        })
    }
}

/// A stripped file has no symbol for these, but conditional jumps lead to them.
fn cold_parts(elf: &Elf, segments: &Segments, hot: Range<u64>) -> Vec<Range<u64>> {
    let code = segments.bytes_from(elf.data(), hot.start).and_then(|code| code.slice(hot.clone()));
    let targets = code
        .into_iter()
        .flat_map(arch::conditional_jump_targets)
        .filter(|target| !hot.contains(target));
    let targets = std::collections::BTreeSet::from_iter(targets);
    let frames = EhFrames::of(elf, segments);
    let functions =
        frames.functions().map(|function| function.initial_address()..function.end_address());
    functions
        .filter(|part| !part.is_empty() && targets.range(part.clone()).next().is_some())
        .collect()
}
