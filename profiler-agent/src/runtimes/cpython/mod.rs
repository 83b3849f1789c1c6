//! CPython 3.9 to 3.14. BPF collects a thread's frames, and their names are read from the process.

mod binary;
mod blocked;
mod code;
mod lines;
mod versions;

use std::sync::Arc;

use profiler_common::runtimes::cpython::{Interpreter, PythonFrame};
use profiler_common::runtimes::{Attached, Attachment, RuntimeFrame};
use profiler_model::{FrameKind, Stack};

use self::binary::Build;
use self::versions::Version;
use super::interface::{Attempt, Code, Language, Reader, Role, Runtime, SampledFrame};
use super::memory::TargetMemory;
use crate::elf::{self, Elf, Segments};
use crate::ids::FileOffset;

const LANGUAGE: Language = Language {
    name: "Python",
    module: "[python]",
    kind: FrameKind::Interpreted,
    frame_type: "cpython",
    readable: "Python 3.9 to 3.14, of which only 3.14 may be free-threaded",
};

pub struct CPython;

struct Process {
    interpreter: Interpreter,
    version: &'static Version,
    build: Build,
}

impl Runtime for CPython {
    fn language(&self) -> Option<&'static Language> {
        Some(&LANGUAGE)
    }

    fn recognise(&self, elf: &Elf, segments: &Segments) -> Option<Vec<u8>> {
        postcard::to_stdvec(&Build::of(elf, segments)?).ok()
    }

    fn attach(&self, facts: &[u8], load_bias: u64, _: &TargetMemory) -> Attempt {
        let Ok(build) = postcard::from_bytes::<Build>(facts) else { return Attempt::NotYet };
        let text = build.version_text();
        let Some(version) = build.version() else { return Attempt::UnknownVersion(text) };
        let interpreter = build.interpreter(version, load_bias);
        Attempt::Attached(text, Arc::new(Process { interpreter, version, build }))
    }

    fn starts_coroutines(&self, elf: &Elf) -> bool {
        elf::exported(elf, "PyInit__greenlet").is_some()
    }

    fn waits_for_lock(&self, stack: &Stack) -> bool {
        blocked::waits_for_lock(stack)
    }
}

impl Reader for Process {
    fn attachment(&self) -> Attachment {
        self.interpreter.attachment()
    }

    fn role(&self, offset: FileOffset) -> Role {
        self.build.role(offset)
    }

    fn read_frames(
        &self,
        thread_pointer: u64,
        mut memory: &TargetMemory,
    ) -> Option<(Vec<RuntimeFrame>, bool)> {
        blocked::read_frames(&self.interpreter, thread_pointer, &mut memory)
    }

    fn key(&self, SampledFrame { frame, .. }: &SampledFrame) -> [u64; 3] {
        [frame.address(), PythonFrame::of(frame).fingerprint.into(), 0]
    }

    fn read(
        &self,
        SampledFrame { frame, .. }: &SampledFrame,
        memory: &TargetMemory,
    ) -> Option<Code> {
        code::read(self.version, &PythonFrame::of(frame), memory)
    }

    fn line(&self, code: &Code, frame: &RuntimeFrame) -> Option<u32> {
        code::line(self.version, code, &PythonFrame::of(frame))
    }
}
