//! Reads a code object from a process, whose memory may hold anything.

use profiler_common::runtimes::cpython::{PythonFrame, fingerprint};
use profiler_model::{Line, Text};

use super::lines;
use super::versions::Version;
use crate::runtimes::interface::Code;
use crate::runtimes::memory::TargetMemory;

/// A longer name is cut, and a longer table of lines leaves the rest of its function without.
const MAX_CHARACTERS: u64 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 256 << 10;

/// From the end of an object's header, which is followed by the length of a string or of bytes.
const TEXT_STATE: u64 = 16;
const BYTES_DATA: u64 = 16;

fn text(version: &Version, address: u64, memory: &TargetMemory) -> Option<Text> {
    let state = memory.word(address, version.header_bytes + TEXT_STATE)? >> version.text_width_bit;
    let (width, is_compact, is_ascii) = (state & 7, state >> 3 & 1 == 1, state >> 4 & 1 == 1);
    if !is_compact || ![1, 2, 4].contains(&width) {
        return None;
    }
    let length = memory.word(address, version.header_bytes)?.min(MAX_CHARACTERS);
    let data = memory
        .bytes(address.wrapping_add(version.text_data[usize::from(!is_ascii)]), length * width)?;
    let character = |unit: &[u8]| {
        char::from_u32(unit.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte)))
    };
    let characters = data
        .chunks(width as usize)
        .map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(characters.collect::<String>().into())
}

/// `None` if the object has been freed since the sample, or the process has gone.
pub fn read(version: &Version, frame: &PythonFrame, memory: &TargetMemory) -> Option<Code> {
    let field = |offset: u16| memory.word(frame.code, offset);
    let (file, name) = (field(version.layout.code_file)?, field(version.layout.code_name)?);
    let start_line = field(version.layout.code_first_line)? as u32;
    if fingerprint(file, name, start_line) != frame.fingerprint {
        return None;
    }
    let (function, file) = (text(version, name, memory)?, text(version, file, memory)?);
    let sized = memory.word(frame.code, version.code_lines)?.wrapping_add(version.header_bytes);
    let table = memory.bytes(
        sized.wrapping_add(BYTES_DATA),
        memory.word(sized, 0u64)?.min(MAX_LINE_TABLE_BYTES),
    )?;
    let lines = lines::decode(version.minor, &table, start_line);
    Some(Code { lines, ..Code::of(Line { function, file, line: start_line, start_line }) })
}

pub fn line(version: &Version, code: &Code, frame: &PythonFrame) -> Option<u32> {
    let position = frame.position & !PythonFrame::ENTRY;
    let offset = match version.code_instructions {
        Some(instructions) => {
            position.wrapping_sub(frame.code.wrapping_add(instructions) as u32)
                & !PythonFrame::ENTRY
        }
        // 3.9 counts bytes, and 3.10 instructions.
        None => position.saturating_mul(if version.minor == 9 { 1 } else { 2 }),
    };
    // A frame that has not started points just before its code.
    code.line_at(offset).filter(|_| offset < 1 << 30)
}
