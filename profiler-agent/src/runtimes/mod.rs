//! What is particular to a language's runtime. Each is one folder behind [`Runtime`], and
//! [`RUNTIMES`] is the one list of them.

mod blocked;
mod cpython;
mod frames;
mod go;
mod interface;
pub mod jit;

pub use blocked::frames_of_blocked_thread;
pub use frames::{FrameNames, NamedFrame, SourceLine};
pub use interface::{FrameNamer, FunctionTable, Runtime, SampledStack, Setup};
use profiler_common::runtimes::Attachment;
use profiler_model::{Block, Stack};
use serde::{Deserialize, Serialize};

use crate::binaries::BinaryId;
use crate::elf::{Elf, Segments};
use crate::ids::Pid;
use crate::processes::Location;

/// They name the frames of a stack in this order.
const RUNTIMES: [&dyn Runtime; 3] = [&go::Go, &jit::GeneratedCode, &cpython::CPython];

/// What a runtime has found out about one of its own binaries.
#[derive(Serialize, Deserialize)]
pub struct Recognition {
    /// Its position in [`RUNTIMES`].
    runtime: usize,
    facts: Vec<u8>,
}

/// It runs in a worker.
pub fn recognise(elf: &Elf, segments: &Segments) -> Option<Recognition> {
    let mut runtimes = RUNTIMES.iter().enumerate();
    runtimes.find_map(|(runtime, known)| {
        Some(Recognition { runtime, facts: known.recognise(elf, segments)? })
    })
}

/// It runs in a worker.
pub fn function_table(elf: &Elf, segments: &Segments) -> Option<Box<dyn FunctionTable>> {
    RUNTIMES.iter().find_map(|runtime| runtime.function_table(elf, segments))
}

/// OpenTelemetry's word for the frames of this module, if that is a runtime's.
pub fn frame_type(module: &str) -> Option<&'static str> {
    RUNTIMES.iter().find_map(|runtime| runtime.frame_type(module))
}

/// See [`Runtime::waits_for_lock`].
pub fn waits_for_lock(stack: &Stack) -> bool {
    RUNTIMES.iter().any(|runtime| runtime.waits_for_lock(stack))
}

/// The namers of one pipeline.
pub struct FrameNamers {
    /// They are in the order of [`RUNTIMES`].
    namers: [Option<Box<dyn FrameNamer>>; RUNTIMES.len()],
    pub names: FrameNames,
}

impl FrameNamers {
    pub fn new(setup: Setup) -> Self {
        Self {
            namers: RUNTIMES.map(|runtime| runtime.frame_namer(setup)),
            names: FrameNames::default(),
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut Box<dyn FrameNamer>> {
        self.namers.iter_mut().flatten()
    }

    /// See [`FrameNamer::attach`].
    pub fn attach(
        &mut self,
        binary: BinaryId,
        found: &Recognition,
        bias: u64,
    ) -> Option<Attachment> {
        self.namers.get_mut(found.runtime)?.as_mut()?.attach(binary, &found.facts, bias)
    }

    /// See [`FrameNamer::name_frames`].
    pub fn name_frames(
        &mut self,
        stack: &SampledStack,
        locations: &mut Vec<Location>,
        first: usize,
    ) {
        for namer in self.namers.iter_mut().flatten() {
            namer.name_frames(stack, locations, first, &mut self.names);
        }
    }

    pub fn end_batch(&mut self) {
        self.each().for_each(|namer| namer.end_batch());
    }

    pub fn forget_unused(&mut self) {
        self.each().for_each(|namer| namer.forget_unused());
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.each().for_each(|namer| namer.forget_process(pid));
    }

    pub fn name_late(&mut self, blocks: &mut [Block]) {
        self.each().for_each(|namer| namer.name_late(blocks));
    }
}
