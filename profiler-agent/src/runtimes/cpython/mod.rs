//! CPython 3.9 to 3.14. BPF collects a thread's frames, and their names are read from the process.

mod binary;
mod blocked;
mod code;
mod lines;
mod versions;
mod weave;

use profiler_common::runtimes::{Attachment, RuntimeFrame, tag};
use profiler_model::Stack;

use super::blocked::ProcessMemory;
use super::interface::{FrameNamer, Runtime, Setup};
use crate::elf::{Elf, Segments};

pub struct CPython;

impl Runtime for CPython {
    fn recognise(&self, elf: &Elf, segments: &Segments) -> Option<Vec<u8>> {
        postcard::to_stdvec(&binary::Build::of(elf, segments)?).ok()
    }

    fn frame_namer(&self, setup: Setup) -> Option<Box<dyn FrameNamer>> {
        Some(Box::new(weave::Python::new(setup.budget.runtime_object_bytes())))
    }

    fn read_frames(
        &self,
        attachment: &Attachment,
        thread_pointer: u64,
        memory: &mut ProcessMemory,
    ) -> Option<(Vec<RuntimeFrame>, bool)> {
        let own = Some(attachment).filter(|found| found.runtime == u64::from(tag::CPYTHON))?;
        blocked::read_frames(bytemuck::cast_ref(&own.data), thread_pointer, memory)
    }

    fn waits_for_lock(&self, stack: &Stack) -> bool {
        blocked::waits_for_lock(stack)
    }

    fn frame_type(&self, module: &str) -> Option<&'static str> {
        (module == weave::MODULE).then_some("cpython")
    }
}
