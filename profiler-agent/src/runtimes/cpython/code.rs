//! Reads a code object from a process, whose memory may hold anything.

use profiler_common::runtimes::cpython::{PythonFrame, fingerprint};
use profiler_model::{Line, Text};

use super::lines::{self, Runs};
use super::versions::{self, Version};

/// A longer name is cut, and a longer table of lines leaves the rest of its function without.
const MAX_CHARACTERS: u64 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 256 << 10;

/// The same in every version: the length of a string or of bytes, a string's flags, and the data of bytes.
const LENGTH: u64 = 16;
const TEXT_STATE: u64 = 32;
const BYTES_DATA: u64 = 32;

/// Fills a buffer from an address, and says whether it could.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

pub struct Code {
    minor: u8,
    name: Text,
    file: Text,
    first_line: u32,
    lines: Runs,
}

fn bytes(read: Read, base: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    read(base.checked_add(offset)?, &mut bytes).then_some(bytes)
}

fn word(bytes: &[u8], offset: impl Into<u64>) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset.into() as usize..)?.first_chunk()?))
}

fn text(read: Read, version: &Version, address: u64) -> Option<Text> {
    let header = bytes(read, address, 0, TEXT_STATE + 8)?;
    let state = word(&header, TEXT_STATE)?;
    let (width, is_compact, is_ascii) = (state >> 2 & 7, state >> 5 & 1 == 1, state >> 6 & 1 == 1);
    if !is_compact || ![1, 2, 4].contains(&width) {
        return None;
    }
    let data = bytes(
        read,
        address,
        version.text_data[usize::from(!is_ascii)],
        word(&header, LENGTH)?.min(MAX_CHARACTERS) * width,
    )?;
    let character = |unit: &[u8]| {
        char::from_u32(unit.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte)))
    };
    Some(
        data.chunks(width as usize)
            .map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect::<String>()
            .into(),
    )
}

impl Code {
    /// `None` if the object has been freed since the sample, or the process has gone.
    pub fn read(read: Read, minor: u8, frame: &PythonFrame) -> Option<Self> {
        let version = versions::of(minor)?;
        let object = bytes(read, frame.code, 0, version.code_lines + 8)?;
        let (file, name) =
            (word(&object, version.layout.code_file)?, word(&object, version.layout.code_name)?);
        let first_line = word(&object, version.layout.code_first_line)? as u32;
        if fingerprint(file, name, first_line) != frame.fingerprint {
            return None;
        }
        let (name, file) = (text(read, version, name)?, text(read, version, file)?);
        let table = word(&object, version.code_lines)?;
        let length = word(&bytes(read, table, LENGTH, 8)?, 0u64)?.min(MAX_LINE_TABLE_BYTES);
        let lines = lines::decode(minor, &bytes(read, table, BYTES_DATA, length)?, first_line);
        Some(Self { minor, name, file, first_line, lines })
    }

    pub fn bytes(&self) -> usize {
        self.name.len() + self.file.len() + size_of_val(&*self.lines)
    }

    pub fn line(&self, frame: &PythonFrame) -> Line {
        let position = frame.position & !PythonFrame::ENTRY;
        let offset = match versions::of(self.minor).and_then(|version| version.code_instructions) {
            Some(instructions) => {
                position.wrapping_sub(frame.code.wrapping_add(instructions) as u32)
                    & !PythonFrame::ENTRY
            }
            // 3.9 counts bytes, and 3.10 instructions.
            None => position.saturating_mul(if self.minor == 9 { 1 } else { 2 }),
        };
        // A frame that has not started points just before its code.
        let line = lines::line_at(&self.lines, offset)
            .filter(|_| offset < 1 << 30)
            .unwrap_or(self.first_line);
        Line {
            function: self.name.clone(),
            file: self.file.clone(),
            line,
            start_line: self.first_line,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Memory repeats, so every pointer leads somewhere, and lengths are huge.
        #[test]
        fn any_memory_gives_a_bounded_code_object(memory in prop::collection::vec(any::<u8>(), 64), minor in 9..15u8, position: u32) {
            let read = |address: u64, into: &mut [u8]| {
                into.iter_mut().zip(memory.iter().cycle().skip(address as usize % 64)).for_each(|(into, byte)| *into = *byte);
                true
            };
            let layout = versions::of(minor).unwrap().layout;
            let field = |offset: u16| word(&bytes(&read, 0, offset.into(), 8).unwrap(), 0u64).unwrap();
            let fingerprint = fingerprint(field(layout.code_file), field(layout.code_name), field(layout.code_first_line) as u32);
            let frame = PythonFrame { code: 0, fingerprint, position };
            if let Some(code) = Code::read(&read, minor, &frame) {
                prop_assert!(code.bytes() < 4 << 20 && code.line(&frame).function.chars().count() <= MAX_CHARACTERS as usize);
            }
        }
    }
}
