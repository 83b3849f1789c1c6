//! Reads the name, the file and the lines of an instruction sequence, which is a method or a block.

use profiler_common::runtimes::ruby::Location;
use profiler_model::Line;

use crate::runtimes::interface::{Code, LineRuns};
use crate::runtimes::memory::TargetMemory;

const MAX_NAME_BYTES: u64 = 1024;
const MAX_INSTRUCTIONS: u32 = 256 << 10;

/// Parts of the flags that each object starts with.
const TYPE: u64 = 0x1f;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
/// A string has its text elsewhere if this is set, and an array its elements if it is not.
const STORAGE: u64 = 1 << 13;

const BODY_INSTRUCTION_COUNT: u64 = 4;
/// An entry about instructions starts with their line.
const ENTRY_BYTES: usize = 12;
/// The index from instructions to entries gives the first positions in seven bits each, nine to a word.
/// Blocks with a bit for each position follow.
const DIRECT_POSITIONS: usize = 54;
const DIRECT_WORDS: usize = 6;
const BLOCK_POSITIONS: usize = 512;
const BLOCK_HEADER_WORDS: usize = 2;
const BLOCK_WORDS: usize = 10;

pub struct Version {
    pub frame_bytes: u16,
    /// In a body, the offset of the entries. Their count and their index follow, one word further.
    body_entries: u64,
    /// Before 3.2 a short string has its length in its flags, and the first line is a Ruby integer.
    is_before_3_2: bool,
}

impl Version {
    pub fn of(text: &str) -> Option<&'static Self> {
        match text.rsplit_once('.')?.0 {
            "3.1" => Some(&Self { frame_bytes: 64, body_entries: 120, is_before_3_2: true }),
            "3.2" => Some(&Self { frame_bytes: 64, body_entries: 112, is_before_3_2: false }),
            "3.3" | "3.4" | "4.0" => {
                Some(&Self { frame_bytes: 56, body_entries: 112, is_before_3_2: false })
            }
            _ => None,
        }
    }

    pub fn read(&self, body: u64, fingerprint: u32, memory: &TargetMemory) -> Option<Code> {
        let location = Location::of(body, memory);
        let (name, file) = (self.text(location.label, memory)?, self.path(location.path, memory)?);
        let start_line = location.first_line >> u32::from(self.is_before_3_2);
        let lines = self.lines(body, memory).unwrap_or_default();
        // A patch release has moved fields before, which would give lines that make no sense.
        let is_plausible = lines
            .iter()
            .filter_map(|(_, line)| *line)
            .all(|line| line.wrapping_sub(start_line) < 1 << 20);
        let function =
            Line { function: name.into(), file: file.into(), line: start_line, start_line };
        (Location::of(body, memory).fingerprint(memory) == fingerprint).then(|| Code {
            lines: if is_plausible { lines } else { LineRuns::new() },
            ..Code::of(function)
        })
    }

    fn text(&self, string: u64, memory: &TargetMemory) -> Option<String> {
        let [flags, _, length, elsewhere]: [u64; 4] = memory.value(string, 0u64)?;
        let (address, length) = match (flags & STORAGE != 0, self.is_before_3_2) {
            _ if flags & TYPE != STRING => return None,
            (true, _) => (elsewhere, length),
            (false, true) => (string.wrapping_add(16), flags >> 14 & 31),
            (false, false) => (string.wrapping_add(24), length),
        };
        Some(String::from_utf8_lossy(&memory.bytes(address, length.min(MAX_NAME_BYTES))?).into())
    }

    /// It is a string, or an array of the path as given and the real one.
    fn path(&self, value: u64, memory: &TargetMemory) -> Option<String> {
        let [flags, _, first, second, elsewhere]: [u64; 5] = memory.value(value, 0u64)?;
        if flags & TYPE != ARRAY {
            return self.text(value, memory);
        }
        let [given, real] =
            if flags & STORAGE == 0 { memory.value(elsewhere, 0u64)? } else { [first, second] };
        self.text(real, memory).or_else(|| self.text(given, memory))
    }

    fn lines(&self, body: u64, memory: &TargetMemory) -> Option<LineRuns> {
        let [entries, _, count, index]: [u64; 4] = memory.value(body, self.body_entries)?;
        let positions = memory
            .value::<u32>(body, BODY_INSTRUCTION_COUNT)
            .filter(|count| *count <= MAX_INSTRUCTIONS)?;
        let count = Some(count as u32).filter(|count| *count <= positions)?;
        let entries = memory.bytes(entries, u64::from(count) * ENTRY_BYTES as u64)?;
        let lines = entries
            .as_chunks::<ENTRY_BYTES>()
            .0
            .iter()
            .map(|entry| entry.first_chunk().copied().map(u32::from_ne_bytes));
        let starts =
            if count > 1 { starts(index, positions as usize, memory)? } else { Vec::new() };
        Some(starts.into_iter().skip(1).chain([u32::MAX]).zip(lines).collect())
    }
}

/// The position at which each entry starts.
fn starts(index: u64, positions: usize, memory: &TargetMemory) -> Option<Vec<u32>> {
    let blocks = positions.saturating_sub(DIRECT_POSITIONS).div_ceil(BLOCK_POSITIONS);
    let bytes = memory.bytes(
        index,
        8 * (positions.div_ceil(9).min(DIRECT_WORDS) + blocks * BLOCK_WORDS) as u64,
    )?;
    let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
    let rank = |position: usize| word(position / 9) >> (7 * (position % 9)) & 0x7f;
    let starts_entry = |position: &usize| match position.checked_sub(DIRECT_POSITIONS) {
        None => *position == 0 || rank(*position) != rank(position - 1),
        Some(later) => {
            let block = DIRECT_WORDS + later / BLOCK_POSITIONS * BLOCK_WORDS + BLOCK_HEADER_WORDS;
            word(block + later % BLOCK_POSITIONS / 64) >> (later % 64) & 1 == 1
        }
    };
    Some((0..positions).filter(starts_entry).map(|position| position as u32).collect())
}
