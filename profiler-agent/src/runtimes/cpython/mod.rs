//! CPython 3.9 to 3.14. BPF collects a thread's frames, and their names are read from the process.

mod binary;
mod code;
mod lines;
mod versions;
mod weave;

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

    fn frame_type(&self, module: &str) -> Option<&'static str> {
        (module == weave::MODULE).then_some("cpython")
    }
}
