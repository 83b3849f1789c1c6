//! What shared code asks of a runtime, in three steps: recognise a binary, attach to a process, and
//! name a frame. A runtime leaves out the steps that it does not need.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::process::Image;
use profiler_common::runtimes::{Attachment, RuntimeFrame};
use profiler_common::unwind::Rule;
use profiler_model::{Block, FrameKind, Line, Stack};

use super::frames::{FrameNames, SourceLine};
use super::memory::TargetMemory;
use crate::budget::Budget;
use crate::elf::{Elf, Segments};
pub use crate::events::SampledFrame;
use crate::ids::{FileOffset, Pid, Tid};
use crate::processes::{Location, Process};
use crate::sys::Monotonic;

pub trait Runtime: Sync {
    /// For a runtime whose frames are read from its processes.
    fn language(&self) -> Option<&'static Language> {
        None
    }

    /// For a file that is this runtime, of any version, returns what [`Self::attach`] needs to know, in
    /// any encoding. It runs in a worker.
    fn recognise(&self, _elf: &Elf, _segments: &Segments) -> Option<Vec<u8>> {
        None
    }

    /// `load_bias` turns the file's own addresses into the process's.
    fn attach(&self, _facts: &[u8], _load_bias: u64, _memory: &TargetMemory) -> Attempt {
        Attempt::NotYet
    }

    /// Whether the file is a library that runs coroutines of this runtime on a thread's own stack, above
    /// frames that are not their callers. It runs in a worker.
    fn starts_coroutines(&self, _elf: &Elf) -> bool {
        false
    }

    /// For a file in which this runtime's compiler has described the functions. It runs in a worker.
    fn function_table(&self, _elf: &Elf, _segments: &Segments) -> Option<Box<dyn FunctionTable>> {
        None
    }

    /// For a file of this runtime, if that keeps its objects where no allocator sees them: says so, and
    /// what to use. It runs in a worker.
    fn own_heap(&self, _elf: &Elf, _segments: &Segments) -> Option<&'static str> {
        None
    }

    /// For a runtime that names its generated code in files.
    fn frame_namer(&self, _setup: Setup) -> Option<Box<dyn FrameNamer>> {
        None
    }

    /// Whether a thread that sleeps with this stack waits for one of the runtime's own locks.
    fn waits_for_lock(&self, _stack: &Stack) -> bool {
        false
    }
}

pub struct Language {
    /// As people know the runtime.
    pub name: &'static str,
    /// The module and the kind of its frames, and OpenTelemetry's word for them.
    pub module: &'static str,
    pub kind: FrameKind,
    pub frame_type: &'static str,
    /// Completes the sentence "The profiler reads ...".
    pub readable: &'static str,
}

/// The texts are the version, as people write it.
pub enum Attempt {
    Attached(String, Arc<dyn Reader>),
    UnknownVersion(String),
    /// The runtime is still starting, or the process has gone.
    NotYet,
}

/// Reads the frames of one process. Its memory is untrusted, so each length and each chain of pointers
/// needs a bound.
pub trait Reader: Send + Sync {
    fn attachment(&self) -> Attachment;

    /// What the native code at this place in the runtime's file does.
    fn role(&self, _offset: FileOffset) -> Role {
        Role::Runtime
    }

    /// Does for a blocked thread what BPF does for a running one: it returns an interpreter's frames,
    /// leaf first, and whether there are more.
    fn read_frames(
        &self,
        _thread_pointer: u64,
        _memory: &TargetMemory,
    ) -> Option<(Vec<RuntimeFrame>, bool)> {
        None
    }

    /// Whether the caller of this innermost frame was guessed, so that only a whole stack confirms it.
    fn has_guessed_caller(&self, _frame: &RuntimeFrame) -> bool {
        false
    }

    /// Whether the walk has left this frame by a rule that holds only for its code, and not by the frame pointer.
    fn has_own_rule(&self, _frame: &RuntimeFrame) -> bool {
        false
    }

    /// For a runtime that reuses the memory of code which it has unloaded.
    fn turnover(&self, _memory: &TargetMemory) -> Option<Turnover> {
        None
    }

    /// It is equal for two frames only if [`Self::read`] gives the same for both.
    fn key(&self, frame: &SampledFrame) -> [u64; 3];

    /// `None` unless the memory still holds what the frame's check value says.
    fn read(&self, frame: &SampledFrame, memory: &TargetMemory) -> Option<Code>;

    /// For a frame that BPF has recalled: returns it as BPF would have read it, if its witness still leads to the same code.
    fn confirm(&self, _frame: &SampledFrame, _memory: &TargetMemory) -> Option<RuntimeFrame> {
        None
    }

    /// Whether the process still holds this [`Code::compilation`].
    fn is_current(&self, _compilation: Compilation, _memory: &TargetMemory) -> bool {
        true
    }

    /// The line of the innermost function, if `code` does not fix that.
    fn line(&self, _code: &Code, _frame: &RuntimeFrame) -> Option<u32> {
        None
    }
}

/// Both are zero when a process starts.
#[derive(Clone, Copy, Default)]
pub struct Turnover {
    /// How often garbage has been collected.
    pub collections: u32,
    /// It changes whenever code that can be unloaded is added.
    pub newest_code: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs a group of the interpreter's frames, which take its place.
    Evaluation,
    /// It is a part of such a function, with a native frame of its own.
    Dispatch,
    /// Any other code in the runtime's file.
    Runtime,
    /// See [`Runtime::starts_coroutines`].
    CoroutineLibrary,
    Foreign,
}

/// For each run of instructions: the position at which it ends, and its line if it has one.
pub type LineRuns = Vec<(u32, Option<u32>)>;

/// What a frame runs.
#[derive(Debug, Default)]
pub struct Code {
    /// The innermost inlined function comes first.
    pub functions: Vec<Line>,
    pub lines: LineRuns,
    /// For inlined functions that the frame's check value does not vouch for.
    pub compilation: Option<Compilation>,
}

/// The code that one run of an optimising compiler has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Compilation {
    pub address: u64,
    /// No other code at that address has the same.
    pub number: i32,
}

impl Code {
    pub fn of(function: Line) -> Self {
        Self { functions: vec![function], ..Self::default() }
    }

    pub fn line_at(&self, position: u32) -> Option<u32> {
        self.lines.get(self.lines.partition_point(|(end, _)| *end <= position))?.1
    }

    pub fn bytes(&self) -> usize {
        let texts = self.functions.iter().map(|line| line.function.len() + line.file.len());
        size_of_val(&*self.functions) + texts.sum::<usize>() + size_of_val(&*self.lines)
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
    /// Whether the samples are of processes on this machine, whose memory can be read.
    pub is_live: bool,
}

/// A user stack that has been walked.
pub struct SampledStack<'a> {
    pub time: Monotonic,
    pub pid: Pid,
    pub tid: Tid,
    pub image: Image,
    pub process: &'a Process,
    /// What the runtime has said about frames in its generated code, each with its depth.
    pub described_frames: &'a [(usize, SampledFrame)],
    /// What BPF has collected from an interpreter, leaf first.
    pub runtime_frames: &'a [RuntimeFrame],
    pub has_more_runtime_frames: bool,
}

/// It lives on the thread that walks stacks, so it reads a process only through [`crate::blocking`].
pub trait FrameNamer: Send {
    /// `locations` are the stack's frames, leaf first. It may replace some.
    fn name_frames(
        &mut self,
        stack: &SampledStack,
        locations: &mut [Location],
        names: &mut FrameNames,
    );

    fn forget_process(&mut self, _pid: Pid) {}

    /// At the end of a recording, names the frames that had no name when they were sampled.
    fn name_late(&mut self, _blocks: &mut [Block]) {}
}
