//! PHP 8.2 and 8.5, when it is built without thread safety. BPF collects the frames, and their names
//! are read from the process.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::runtimes::php::{Executor, fingerprint_of, line_of};
use profiler_common::runtimes::{Attached, Attachment, RuntimeFrame};
use profiler_model::{FrameKind, Line};
use serde::{Deserialize, Serialize};

use super::interface::{Attempt, Code, Language, Reader, Role, Runtime, SampledFrame};
use super::lists;
use super::memory::TargetMemory;
use crate::elf::{self, Elf, Segments};
use crate::ids::FileOffset;
use crate::runtimes::parts;

const LANGUAGE: Language = Language {
    name: "PHP",
    module: "[php]",
    kind: FrameKind::Interpreted,
    frame_type: "php",
    readable: "PHP 8.2 or 8.5, built without thread safety",
};

/// By the build id that extensions must match: the offsets of `current_execute_data` in the executor's
/// globals, and of the file's name in a function. They are `offsetof` in that version's own headers.
const LAYOUTS: [(&str, u64, u16); 2] =
    [("API420220829,NTS", 488, 152), ("API420250925,NTS", 512, 168)];
const STRING_LENGTH: u64 = 16;
const STRING_TEXT: u64 = 24;
const MAX_NAME_BYTES: u64 = 1024;

pub struct Php;

#[derive(Serialize, Deserialize)]
struct Build {
    version: String,
    /// The file's own address of the pointer to the current frame, and the offset of a function's file.
    layout: Option<(u64, u16)>,
    evaluation: Vec<Range<FileOffset>>,
}

struct Process {
    executor: Executor,
    evaluation: Vec<Range<FileOffset>>,
}

impl Runtime for Php {
    fn language(&self) -> Option<&'static Language> {
        Some(&LANGUAGE)
    }

    fn recognise(&self, elf: &Elf, segments: &Segments) -> Option<Vec<u8>> {
        let evaluate = elf::exported(elf, "execute_ex")
            .filter(|_| elf::exported(elf, "zend_execute").is_some())?;
        let build_id = elf::find_text(elf, r"(API4\d{8},N?TS[,\w]*)\x00").unwrap_or_default();
        let version =
            elf::find_text(elf, r"X-Powered-By: PHP/([\w.]+)").unwrap_or(build_id.clone());
        let known = LAYOUTS.iter().find(|(known, ..)| *known == build_id);
        let layout = known.zip(elf::exported(elf, "executor_globals"));
        postcard::to_stdvec(&Build {
            version: if build_id.contains(",TS") {
                version + " with thread safety"
            } else {
                version
            },
            layout: layout
                .map(|((_, frame, file), globals)| (globals.start.wrapping_add(*frame), *file)),
            evaluation: parts::of_function(elf, segments, evaluate)?,
        })
        .ok()
    }

    fn attach(&self, facts: &[u8], load_bias: u64, _: &TargetMemory) -> Attempt {
        let Ok(Build { version, layout, evaluation }) = postcard::from_bytes(facts) else {
            return Attempt::NotYet;
        };
        let Some((current_frame, function_file)) = layout else {
            return Attempt::UnknownVersion(version);
        };
        let executor = Executor {
            current_frame: load_bias.wrapping_add(current_frame),
            function_file,
            padding: [0; 3],
        };
        Attempt::Attached(version, Arc::new(Process { executor, evaluation }))
    }
}

/// An address of zero gives an empty text.
fn text(address: u64, memory: &TargetMemory) -> Option<String> {
    if address == 0 {
        return Some(String::new());
    }
    let bytes = memory.bytes(
        address.wrapping_add(STRING_TEXT),
        memory.word(address, STRING_LENGTH)?.min(MAX_NAME_BYTES),
    )?;
    // The name of an anonymous class goes on after a zero byte.
    Some(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into())
}

impl Reader for Process {
    fn attachment(&self) -> Attachment {
        self.executor.attachment()
    }

    fn role(&self, offset: FileOffset) -> Role {
        if self.evaluation.iter().any(|part| part.contains(&offset)) {
            Role::Evaluation
        } else {
            Role::Runtime
        }
    }

    fn read_frames(
        &self,
        thread_pointer: u64,
        memory: &TargetMemory,
    ) -> Option<(Vec<RuntimeFrame>, bool)> {
        Some(lists::read(&self.executor, thread_pointer, memory))
    }

    /// Each closure has a copy of its function, so the address is left out.
    fn key(&self, SampledFrame { frame, .. }: &SampledFrame) -> [u64; 3] {
        [fingerprint_of(frame), 0, 0]
    }

    fn read(
        &self,
        SampledFrame { frame, .. }: &SampledFrame,
        memory: &TargetMemory,
    ) -> Option<Code> {
        let found = self.executor.function_of_frame(frame.address(), memory);
        let is_sampled = || (found.fingerprint(memory) == fingerprint_of(frame)).then_some(());
        is_sampled()?;
        let (name, class, file) =
            (text(found.name, memory)?, text(found.class, memory)?, text(found.file, memory)?);
        is_sampled()?;
        let file_name = file.rsplit('/').next().unwrap_or_default();
        let function = match (&*class, &*name) {
            (_, "") => format!("{{main}} {file_name}"),
            (_, name) if name.contains("{closure") => {
                format!("{{closure}} {file_name}:{}", found.first_line)
            }
            ("", _) => name,
            _ => format!("{class}::{name}"),
        };
        let line = found.first_line;
        Some(Code::of(Line {
            function: function.into(),
            file: file.into(),
            line,
            start_line: line,
        }))
    }

    /// A frame that has not started has no instruction yet.
    fn line(&self, code: &Code, frame: &RuntimeFrame) -> Option<u32> {
        Some(line_of(frame))
            .filter(|line| code.functions.iter().all(|function| *line >= function.start_line))
    }
}
