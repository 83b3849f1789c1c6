//! CRuby 3.1 to 4.0. BPF collects a thread's control frames, and their names are read from the process.

mod binary;
mod sequence;

use std::sync::Arc;

use profiler_common::runtimes::ruby::{Vm, position_of};
use profiler_common::runtimes::{Attached, Attachment, RuntimeFrame};
use profiler_model::FrameKind;

use self::binary::Build;
use self::sequence::Version;
use super::interface::{Attempt, Code, Language, Reader, Role, Runtime, SampledFrame};
use super::lists;
use super::memory::TargetMemory;
use crate::elf::{Elf, Segments};
use crate::ids::FileOffset;

const LANGUAGE: Language = Language {
    name: "Ruby",
    module: "[ruby]",
    kind: FrameKind::Interpreted,
    frame_type: "ruby",
    readable: "Ruby 3.1 to 4.0",
};

pub struct Ruby;

struct Process {
    vm: Vm,
    version: &'static Version,
    build: Build,
}

impl Runtime for Ruby {
    fn language(&self) -> Option<&'static Language> {
        Some(&LANGUAGE)
    }

    fn recognise(&self, elf: &Elf, segments: &Segments) -> Option<Vec<u8>> {
        postcard::to_stdvec(&Build::of(elf, segments)?).ok()
    }

    fn attach(&self, facts: &[u8], load_bias: u64, _: &TargetMemory) -> Attempt {
        let Ok(build) = postcard::from_bytes::<Build>(facts) else { return Attempt::NotYet };
        let text = build.version.clone();
        let Some(version) = Version::of(&text).filter(|_| !build.evaluation.is_empty()) else {
            return Attempt::UnknownVersion(text);
        };
        let vm = Vm {
            module_slot: build.module_slot.map_or(0, |(slot, _)| load_bias.wrapping_add(slot)),
            code: build.code.map(|address| load_bias.wrapping_add(address)),
            context_offset: build.context_offset,
            context_words: build.context_words,
            frame_bytes: version.frame_bytes,
            slot_offset: build.module_slot.map_or(0, |(_, offset)| offset),
        };
        Attempt::Attached(text, Arc::new(Process { vm, version, build }))
    }
}

impl Reader for Process {
    fn attachment(&self) -> Attachment {
        self.vm.attachment()
    }

    fn role(&self, offset: FileOffset) -> Role {
        let is_in =
            |parts: &[std::ops::Range<FileOffset>]| parts.iter().any(|part| part.contains(&offset));
        match (is_in(&self.build.evaluation), is_in(&self.build.dispatch)) {
            (true, _) => Role::Evaluation,
            (_, true) => Role::Dispatch,
            _ => Role::Runtime,
        }
    }

    fn read_frames(
        &self,
        thread_pointer: u64,
        memory: &TargetMemory,
    ) -> Option<(Vec<RuntimeFrame>, bool)> {
        Some(lists::read(&self.vm, thread_pointer, memory))
    }

    fn key(&self, SampledFrame { frame, .. }: &SampledFrame) -> [u64; 3] {
        [frame.address(), (frame.detail as u32).into(), 0]
    }

    fn read(
        &self,
        SampledFrame { frame, .. }: &SampledFrame,
        memory: &TargetMemory,
    ) -> Option<Code> {
        self.version.read(frame.address(), frame.detail as u32, memory)
    }

    fn line(&self, code: &Code, frame: &RuntimeFrame) -> Option<u32> {
        code.line_at(position_of(frame).saturating_sub(1))
    }
}
