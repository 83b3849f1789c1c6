//! V8, as Node.js 18 to 24 run it. BPF finds each frame's function, and its name is read from the process.

mod constants;
mod functions;
mod inlining;
mod objects;
pub mod perf_map;
mod source_lines;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use profiler_common::runtimes::v8::{UNCONFIRMED, code_check, object};
use profiler_common::runtimes::{Attached, Attachment, RuntimeFrame};
use profiler_model::FrameKind;

use self::constants::Build;
use self::objects::{Engine, Objects};
use super::interface::{
    Attempt, Code, Compilation, Language, Reader, Runtime, SampledFrame, Turnover,
};
use super::memory::TargetMemory;
use crate::elf::{Elf, Segments};

pub const LANGUAGE: Language = Language {
    name: "Node.js",
    module: "[node]",
    kind: FrameKind::Jit,
    frame_type: "v8js",
    readable: "Node.js 18 to 24, or a perf map",
};
/// Of Node.js.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 18..=24;

pub struct V8;

impl Runtime for V8 {
    fn language(&self) -> Option<&'static Language> {
        Some(&LANGUAGE)
    }

    fn recognise(&self, elf: &Elf, segments: &Segments) -> Option<Vec<u8>> {
        postcard::to_stdvec(&Build::of(elf, segments)?).ok()
    }

    fn own_heap(&self, elf: &Elf, segments: &Segments) -> Option<&'static str> {
        Build::of(elf, segments).and(Some(
            "V8's own heap is not seen, only buffers and native memory; for JavaScript's objects, use `node --heap-prof` or a heap snapshot",
        ))
    }

    fn attach(&self, facts: &[u8], _: u64, _: &TargetMemory) -> Attempt {
        match postcard::from_bytes(facts) {
            Ok(Build { version, constants: Some(constants) }) => {
                Attempt::Attached(version, Arc::new(Engine::new(constants)))
            }
            Ok(Build { version, .. }) => Attempt::UnknownVersion(version),
            Err(_) => Attempt::NotYet,
        }
    }
}

fn has_code(SampledFrame { frame, code_address }: &SampledFrame, memory: &TargetMemory) -> bool {
    code_check(code_address.0, memory) == frame.detail as u32
}

impl Engine {
    fn has_function(
        &self,
        SampledFrame { frame, .. }: &SampledFrame,
        memory: &TargetMemory,
    ) -> bool {
        let shared = frame.address() & !UNCONFIRMED;
        self.constants.layout().function_check(shared, memory) == (frame.detail >> 32) as u32
    }
}

impl Reader for Engine {
    fn attachment(&self) -> Attachment {
        self.constants.layout().attachment()
    }

    /// V8 exports no counts, so what has been found replaced stands for both.
    fn turnover(&self, _: &TargetMemory) -> Option<Turnover> {
        let replaced = self.replacements.load(Relaxed);
        Some(Turnover { collections: replaced, newest_code: replaced.into() })
    }

    fn key(&self, SampledFrame { frame, code_address }: &SampledFrame) -> [u64; 3] {
        let checks = if code_address.0 == 0 { frame.detail >> 32 } else { frame.detail };
        [frame.address(), checks, code_address.0]
    }

    /// The witness is the `JSFunction`. The `SharedFunctionInfo` would not do, because a dead one looks alive until it is overwritten.
    fn confirm(&self, sampled: &SampledFrame, memory: &TargetMemory) -> Option<RuntimeFrame> {
        let shared = memory.word(sampled.frame.address(), self.constants.layout().function_shared);
        let read = shared
            .and_then(object)
            .map(|shared| SampledFrame { frame: sampled.frame.with_address(shared), ..*sampled })
            .filter(|read| self.has_function(read, memory) && has_code(read, memory));
        // That also casts doubt on the walks that the agent finishes; see `turnover`.
        self.replacements.fetch_add(read.is_none().into(), Relaxed);
        Some(read?.frame)
    }

    fn is_current(&self, compilation: Compilation, memory: &TargetMemory) -> bool {
        Objects { engine: self, memory }.compilation_at(compilation.address) == Some(compilation)
    }

    fn read(
        &self,
        sampled @ SampledFrame { frame, code_address }: &SampledFrame,
        memory: &TargetMemory,
    ) -> Option<Code> {
        let (objects, shared) = (Objects { engine: self, memory }, frame.address() & !UNCONFIRMED);
        let own = objects.function(shared, None);
        let script = objects.script_number(shared);
        let is_sampled = || self.has_function(sampled, memory);
        if is_sampled() {
            self.newest_script.fetch_max(script, Relaxed);
        }
        // The collector moves and frees objects at any time, so each check follows its reads.
        let inlined = Some(code_address.0)
            .filter(|address| *address != 0 && own.is_some())
            .and_then(|address| objects.inlined_functions(shared, address))
            .filter(|_| has_code(sampled, memory));
        if !is_sampled() {
            self.replacements.fetch_add(1, Relaxed);
            return None;
        }
        inlined.or(own.filter(|_| frame.address() == shared).map(Code::of))
    }
}
