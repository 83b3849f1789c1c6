//! What shared code asks of a runtime, in three steps: recognise a binary, attach to a process, and
//! name a frame. A runtime leaves out the steps that it does not need.

use std::ops::Range;

use profiler_common::process::Image;
use profiler_common::runtimes::{Attachment, RuntimeFrame};
use profiler_common::unwind::Rule;
use profiler_model::{Block, Stack};

use super::blocked::ProcessMemory;
use super::frames::{FrameNames, SourceLine};
use crate::binaries::BinaryId;
use crate::budget::Budget;
use crate::elf::{Elf, Segments};
use crate::ids::{Pid, Tid};
use crate::processes::{Location, Process};
use crate::sys::Monotonic;

pub trait Runtime: Sync {
    /// For a file that is this runtime, returns what [`FrameNamer::attach`] needs to know, in any
    /// encoding. It runs in a worker.
    fn recognise(&self, _elf: &Elf, _segments: &Segments) -> Option<Vec<u8>> {
        None
    }

    /// For a file in which this runtime's compiler has described the functions. It runs in a worker.
    fn function_table(&self, _elf: &Elf, _segments: &Segments) -> Option<Box<dyn FunctionTable>> {
        None
    }

    /// For a runtime with frames that only the running process can explain.
    fn frame_namer(&self, _setup: Setup) -> Option<Box<dyn FrameNamer>> {
        None
    }

    /// Does for a blocked thread what BPF does for a running one: it returns the runtime's frames, leaf
    /// first, and whether there are more. `None` if the attachment is another runtime's.
    fn read_frames(
        &self,
        _attachment: &Attachment,
        _thread_pointer: u64,
        _memory: &mut ProcessMemory,
    ) -> Option<(Vec<RuntimeFrame>, bool)> {
        None
    }

    /// Whether a thread that sleeps with this stack waits for one of the runtime's own locks.
    fn waits_for_lock(&self, _stack: &Stack) -> bool {
        false
    }

    /// OpenTelemetry's word for the frames of this module, if those are this runtime's.
    fn frame_type(&self, _module: &str) -> Option<&'static str> {
        None
    }
}

/// Addresses are the ELF file's own, and `file` is all of its bytes.
pub trait FunctionTable {
    /// Appends (address, rule) to `rows`, and returns the address ranges that these cover.
    fn unwind_rows(&self, file: &[u8], rows: &mut Vec<(u64, Rule)>) -> Vec<Range<u64>>;

    /// The innermost inlined function comes first. `None` for code that it does not describe.
    fn lines(&self, file: &[u8], address: u64) -> Option<Vec<SourceLine>>;

    /// Each with its name, and its addresses. The range is empty if the size is unknown.
    fn functions(&self, file: &[u8]) -> Vec<(Option<String>, Range<u64>)>;

    /// Whether the function runs on a stack that can grow, and move between threads.
    fn runs_in_coroutine(&self, function: &str) -> bool;

    /// What the file's frames will lack, as a cause and a remedy.
    fn limit(&self, file: &[u8]) -> Option<&'static str>;
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub budget: Budget,
    /// Whether [`FrameNamer::name_late`] will be called.
    pub names_late: bool,
}

/// A user stack that has been walked.
pub struct SampledStack<'a> {
    pub time: Monotonic,
    pub pid: Pid,
    pub tid: Tid,
    pub image: Image,
    pub process: &'a Process,
    /// Whether the native frames reach the root.
    pub is_whole: bool,
    /// What BPF has collected for the runtime that is attached, leaf first.
    pub runtime_frames: &'a [RuntimeFrame],
    pub has_more_runtime_frames: bool,
}

/// It lives on the thread that walks stacks, so it reads a process only through [`crate::blocking`].
pub trait FrameNamer: Send {
    /// A walk has passed through a binary that the runtime recognised. `bias` is an address in that
    /// mapping minus its file offset. The result tells BPF how to collect the runtime's frames.
    fn attach(&mut self, _binary: BinaryId, _facts: &[u8], _bias: u64) -> Option<Attachment> {
        None
    }

    /// `locations[first..]` are the stack's frames, leaf first. It may replace some, and add its own.
    fn name_frames(
        &mut self,
        stack: &SampledStack,
        locations: &mut Vec<Location>,
        first: usize,
        names: &mut FrameNames,
    );

    fn end_batch(&mut self) {}

    /// See [`crate::ageing`].
    fn forget_unused(&mut self) {}

    fn forget_process(&mut self, _pid: Pid) {}

    /// At the end of a recording, names the frames that had no name when they were sampled.
    fn name_late(&mut self, _blocks: &mut [Block]) {}
}
