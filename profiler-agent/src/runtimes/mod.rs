//! What is particular to a language's runtime. Each is one folder behind [`Runtime`], and
//! [`RUNTIMES`] is the one list of them.

pub mod census;
mod code_cache;
mod compilations;
mod cpython;
mod frames;
mod go;
mod hotspot;
mod interface;
pub mod jit;
mod lists;
pub mod memory;
mod naming;
mod parts;
mod php;
mod readers;
mod recalled;
mod recheck;
mod recognition;
mod ruby;
mod unloading;
mod v8;
mod weave;

pub use frames::{FrameNames, NamedFrame, SourceLine};
pub use interface::{
    Attempt, Code, FrameNamer, FunctionTable, Reader, Runtime, SampledFrame, SampledStack, Setup,
};
pub use lists::frames_of_blocked_thread;
pub use naming::FrameNamers;
use profiler_model::Stack;
pub use recognition::{Recognition, RuntimeFile, recognise};

use crate::elf::{Elf, Segments};

pub const RUNTIMES: [&dyn Runtime; 7] = [
    &go::Go,
    &jit::GeneratedCode,
    &cpython::CPython,
    &hotspot::HotSpot,
    &v8::V8,
    &php::Php,
    &ruby::Ruby,
];

/// Those that can write a perf map.
pub const ENGINES: [&dyn jit::Engine; 2] = [&v8::perf_map::PerfMap, &hotspot::perf_map::PerfMap];

/// It runs in a worker.
pub fn function_table(elf: &Elf, segments: &Segments) -> Option<Box<dyn FunctionTable>> {
    RUNTIMES.iter().find_map(|runtime| runtime.function_table(elf, segments))
}

/// See [`Runtime::own_heap`].
pub fn own_heap(elf: &Elf, segments: &Segments) -> Option<&'static str> {
    RUNTIMES.iter().find_map(|runtime| runtime.own_heap(elf, segments))
}

/// OpenTelemetry's word for the frames of this module, if that is a runtime's.
pub fn frame_type(module: &str) -> Option<&'static str> {
    let mut languages = RUNTIMES.iter().filter_map(|runtime| runtime.language());
    languages.find(|language| language.module == module).map(|language| language.frame_type)
}

/// See [`Runtime::waits_for_lock`].
pub fn waits_for_lock(stack: &Stack) -> bool {
    RUNTIMES.iter().any(|runtime| runtime.waits_for_lock(stack))
}
