//! HotSpot, the virtual machine of OpenJDK 11 to 25. BPF walks its frames, and their names are read
//! from the process. It describes its own structures in tables that it exports.

mod compiled;
mod debug_info;
mod loaders;
mod methods;
mod numbers;
pub mod perf_map;
mod safepoints;
mod structures;
mod vm;

use std::sync::Arc;

use profiler_common::runtimes::hotspot::Frame;
use profiler_common::runtimes::{Attached, Attachment, RuntimeFrame};
use profiler_model::{FrameKind, Line};

use self::structures::{Exports, Structures};
use self::vm::Jvm;
use super::interface::{Attempt, Code, Language, Reader, Runtime, SampledFrame, Turnover};
use super::memory::TargetMemory;
use crate::elf::{Elf, Segments};

pub const LANGUAGE: Language = Language {
    name: "Java",
    module: "[java]",
    kind: FrameKind::Jit,
    frame_type: "jvm",
    readable: "Java 11 to 25, or a perf map",
};
pub const VERSIONS: std::ops::RangeInclusive<u32> = 11..=25;

pub struct HotSpot;

impl Runtime for HotSpot {
    fn language(&self) -> Option<&'static Language> {
        Some(&LANGUAGE)
    }

    fn recognise(&self, elf: &Elf, _: &Segments) -> Option<Vec<u8>> {
        postcard::to_stdvec(&Exports::of(elf)?).ok()
    }

    fn own_heap(&self, elf: &Elf, _: &Segments) -> Option<&'static str> {
        Exports::of(elf).and(Some(
            "the JVM's own heap is not seen, only its native memory; for Java's objects, use `jcmd PID GC.class_histogram`, a heap dump, or JFR",
        ))
    }

    fn attach(&self, facts: &[u8], load_bias: u64, memory: &TargetMemory) -> Attempt {
        let exports = postcard::from_bytes(facts).ok();
        let Some(structures) =
            exports.and_then(|exports| Structures::read(&exports, load_bias, memory))
        else {
            return Attempt::NotYet;
        };
        let version = vm::version(&structures, memory);
        let text = version.map(|part| part.to_string()).join(".");
        match version[0] {
            0 => Attempt::NotYet,
            major if !VERSIONS.contains(&major) => Attempt::UnknownVersion(text),
            _ if vm::is_starting(&structures, memory) => Attempt::NotYet,
            major => match Jvm::new(&structures, major, memory) {
                Some(jvm) => Attempt::Attached(text, Arc::new(jvm)),
                None => Attempt::UnknownVersion(text),
            },
        }
    }
}

impl Jvm {
    fn is_still_there(&self, sampled: &SampledFrame, memory: &TargetMemory) -> bool {
        match Frame::unpack(&sampled.frame) {
            Frame::Compiled { blob, compile_id, .. } => {
                self.live_method(blob, compile_id, memory).is_some()
            }
            Frame::Interpreted { method, check, .. } => memory
                .word(method, self.vm.layout.method_body)
                .is_some_and(|body| self.vm.method_check(body, memory) == check),
            _ => true,
        }
    }
}

impl Reader for Jvm {
    fn attachment(&self) -> Attachment {
        self.vm.attachment()
    }

    fn has_guessed_caller(&self, frame: &RuntimeFrame) -> bool {
        matches!(Frame::unpack(frame), Frame::Stub { .. } | Frame::Interpreter)
    }

    fn has_own_rule(&self, frame: &RuntimeFrame) -> bool {
        matches!(Frame::unpack(frame), Frame::Compiled { .. })
    }

    fn turnover(&self, memory: &TargetMemory) -> Option<Turnover> {
        self.loaders.turnover(&self.vm.layout, memory)
    }

    fn key(&self, SampledFrame { frame, code_address }: &SampledFrame) -> [u64; 3] {
        match Frame::unpack(frame) {
            Frame::Interpreted { method, check, .. } => [method, check, 1],
            Frame::Compiled { offset: 0, .. } => [frame.address(), frame.detail, code_address.0],
            _ => [frame.address(), frame.detail, 0],
        }
    }

    fn confirm(&self, sampled: &SampledFrame, memory: &TargetMemory) -> Option<RuntimeFrame> {
        self.is_still_there(sampled, memory).then_some(sampled.frame)
    }

    fn read(&self, sampled: &SampledFrame, memory: &TargetMemory) -> Option<Code> {
        let named = |name: &str| Some(Code::of(Line { function: name.into(), ..Line::default() }));
        match Frame::unpack(&sampled.frame) {
            Frame::Compiled { blob, offset: 0, .. }
                if self.checks_receiver_at(blob, sampled.code_address.0, memory) =>
            {
                named("inline cache check").filter(|_| self.is_still_there(sampled, memory))
            }
            Frame::Compiled { blob, compile_id, offset, is_caller } => {
                self.compiled(blob, compile_id, (offset, is_caller), memory)
            }
            // The check comes last, so that it also covers the time that reading has taken.
            Frame::Interpreted { method, .. } => {
                self.method(method, memory).filter(|_| self.is_still_there(sampled, memory))
            }
            Frame::Stub { name } => named(&memory.c_string(name).filter(|name| !name.is_empty())?),
            Frame::Interpreter => named("Interpreter"),
            Frame::Frozen => named("[frames in the heap]"),
        }
    }

    fn line(&self, code: &Code, frame: &RuntimeFrame) -> Option<u32> {
        let Frame::Interpreted { bytecode, .. } = Frame::unpack(frame) else { return None };
        code.line_at(bytecode.into())
    }
}
