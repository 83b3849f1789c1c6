//! Recognises the interpreter in a file, by exported symbols alone. It runs in a worker.

use std::ops::Range;

use object::{Object, ObjectSymbol};
use profiler_common::runtimes::cpython::{Interpreter, Layout};
use serde::{Deserialize, Serialize};

use super::versions::{self, Version};
use crate::elf::{self, Elf, Segments};
use crate::ids::FileOffset;
use crate::runtimes::interface::Role;
use crate::runtimes::parts;

/// Byte offsets in the `_Py_DebugOffsets` that `_PyRuntime` starts with since 3.13.
const STATED_INTERPRETERS: u64 = 40;
const STATED_NEXT: u64 = 64;
const STATED_THREADS: u64 = 72;
/// A tail-calling interpreter has a function for each instruction, and some have a cold part.
const MAX_HANDLERS: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    /// Only 3.11 and later state the patch release.
    minor: u8,
    patch: Option<u8>,
    is_free_threaded: bool,
    /// The file's own address of the pointer to the first interpreter.
    interpreters: u64,
    /// In an interpreter, of the next one and of its first thread.
    interpreter_offsets: [u32; 2],
    evaluation: Vec<Range<FileOffset>>,
    /// They are sorted.
    handlers: Vec<Range<FileOffset>>,
}

impl Build {
    pub fn of(elf: &Elf, segments: &Segments) -> Option<Self> {
        let (symbol, word) =
            (|name| elf::symbol(elf, name), |address| segments.word(elf.data(), address));
        let (runtime, evaluate) =
            (symbol("_PyRuntime")?.start, symbol("_PyEval_EvalFrameDefault")?);
        let stated = symbol("Py_Version").and_then(|version| word(version.start));
        let minor = match stated {
            Some(version) => (version >> 16) as u8,
            None if symbol("Py_NewRef").is_some() => 10,
            None if symbol("PyFrame_GetCode").is_some() => 9,
            None => 8,
        };
        let [interpreters, next, threads] = match versions::of(minor, false).filter(|_| minor < 13)
        {
            Some(Version { interpreters, layout, .. }) => {
                [*interpreters, layout.interpreter_next.into(), layout.interpreter_threads.into()]
            }
            None => [STATED_INTERPRETERS, STATED_NEXT, STATED_THREADS]
                .map(|offset| word(runtime.wrapping_add(offset)).unwrap_or(0)),
        };
        Some(Self {
            minor,
            patch: stated.map(|version| (version >> 8) as u8),
            is_free_threaded: symbol("_Py_MergeZeroLocalRefcount").is_some(),
            interpreters: runtime.wrapping_add(interpreters),
            interpreter_offsets: [next as u32, threads as u32],
            evaluation: parts::of_function(elf, segments, evaluate)?,
            handlers: handlers(elf, segments),
        })
    }

    pub fn version(&self) -> Option<&'static Version> {
        versions::of(self.minor, self.is_free_threaded)
    }

    pub fn version_text(&self) -> String {
        let patch = self.patch.map_or(String::new(), |patch| format!(".{patch}"));
        let note = match self.minor {
            _ if self.is_free_threaded => " free-threaded",
            8 => " or older",
            _ => "",
        };
        format!("3.{}{patch}{note}", self.minor)
    }

    pub fn role(&self, offset: FileOffset) -> Role {
        let handler =
            self.handlers.get(self.handlers.partition_point(|handler| handler.end <= offset));
        if self.evaluation.iter().any(|part| part.contains(&offset)) {
            Role::Evaluation
        } else if handler.is_some_and(|handler| handler.contains(&offset)) {
            Role::Dispatch
        } else {
            Role::Runtime
        }
    }

    pub fn interpreter(&self, version: &Version, load_bias: u64) -> Interpreter {
        let [interpreter_next, interpreter_threads] = self.interpreter_offsets;
        Interpreter {
            list: load_bias.wrapping_add(self.interpreters),
            layout: Layout { interpreter_next, interpreter_threads, ..version.layout },
        }
    }
}

fn handlers(elf: &Elf, segments: &Segments) -> Vec<Range<FileOffset>> {
    let named = elf
        .symbols()
        .filter(|symbol| symbol.name().is_ok_and(|name| name.starts_with("_TAIL_CALL_")));
    let places = named.filter_map(|symbol| {
        parts::in_file(segments, symbol.address()..symbol.address().checked_add(symbol.size())?)
    });
    let mut places = Vec::from_iter(places.take(MAX_HANDLERS));
    places.sort_by_key(|place| place.start);
    places
}
