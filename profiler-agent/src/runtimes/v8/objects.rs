//! Reads the basic objects of V8's heap: small integers, arrays and strings.

use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};

use profiler_common::runtimes::v8::object;

use super::constants::Constants;
use crate::runtimes::memory::TargetMemory;

/// Byte offsets that are the same in all versions.
const MAP_INSTANCE_TYPE: u16 = 12;
const ARRAY_LENGTH: u16 = 8;
pub const ARRAY_ELEMENTS: u64 = 16;
const STRING_LENGTH: u16 = 12;
/// Of a string's characters, or of its first pointer. Some forms have a second word.
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;

/// Parts of a string's instance type.
const FIRST_OTHER_TYPE: u16 = 128;
const FORM: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
const UNCACHED: u16 = 16;

const MAX_NAME_UNITS: u32 = 1024;
const MAX_STRING_PARTS: usize = 4096;
const PIECE_UNITS: u32 = 64 << 10;

/// V8 in one process.
pub struct Engine {
    pub constants: Constants,
    /// It is never used again for another process.
    pub id: u64,
    /// The map of the headers of code, once one has been found. It never moves.
    pub code_map: AtomicU64,
    /// How often a sampled function or its code had been moved or replaced before it was read.
    pub replacements: AtomicU32,
    /// The highest number of a script whose function has had a frame, in the samples so far.
    pub newest_script: AtomicI32,
}

impl Engine {
    pub fn new(constants: Constants) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            constants,
            id: LAST_ID.fetch_add(1, Relaxed),
            code_map: AtomicU64::new(0),
            replacements: AtomicU32::new(0),
            newest_script: AtomicI32::new(0),
        }
    }
}

pub struct Objects<'a> {
    pub engine: &'a Engine,
    pub memory: &'a TargetMemory<'a>,
}

pub fn small_integer(value: u64) -> Option<i32> {
    (value as u32 == 0).then_some((value >> 32) as i32)
}

impl Objects<'_> {
    /// The object that a field points to.
    pub fn follow(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        object(self.memory.word(base, offset)?)
    }

    pub fn integer(&self, base: u64, offset: impl Into<u64>) -> Option<i32> {
        small_integer(self.memory.word(base, offset)?)
    }

    pub fn type_in(&self, map: u64) -> Option<u16> {
        self.memory.value(map, MAP_INSTANCE_TYPE)
    }

    pub fn type_of(&self, address: u64) -> Option<u16> {
        self.type_in(self.follow(address, 0u64)?)
    }

    pub fn length(&self, array: u64) -> Option<u32> {
        self.integer(array, ARRAY_LENGTH)?.try_into().ok()
    }

    /// The reference may be a weak one.
    pub fn element(&self, array: u64, index: u32) -> Option<u64> {
        (index < self.length(array)?).then_some(())?;
        object(self.memory.word(array, ARRAY_ELEMENTS + 8 * u64::from(index))? & !2)
    }

    /// `None` for any other object.
    pub fn string_length(&self, string: u64) -> Option<u32> {
        self.type_of(string).filter(|kind| *kind < FIRST_OTHER_TYPE)?;
        self.memory.value(string, STRING_LENGTH)
    }

    pub fn name(&self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        self.read_string(string, self.string_length(string)?.min(MAX_NAME_UNITS), &mut |unit| {
            units.push(unit)
        })?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Gives `take` the first `length` UTF-16 units of a string in any form.
    pub fn read_string(&self, string: u64, length: u32, take: &mut impl FnMut(u16)) -> Option<()> {
        let mut parts = vec![(string, 0u32, length)];
        for _ in 0..MAX_STRING_PARTS {
            let Some((string, start, length)) = parts.pop() else { return Some(()) };
            let kind = self.type_of(string).filter(|kind| *kind < FIRST_OTHER_TYPE)?;
            let first = || self.follow(string, STRING_FIRST);
            match kind & FORM {
                SEQUENTIAL => {
                    self.read_units(string.wrapping_add(STRING_FIRST), kind, start, length, take)?
                }
                EXTERNAL if kind & UNCACHED == 0 => self.read_units(
                    self.memory.word(string, STRING_SECOND)?,
                    kind,
                    start,
                    length,
                    take,
                )?,
                THIN => parts.push((first()?, start, length)),
                SLICED => parts.push((
                    first()?,
                    start.checked_add_signed(self.integer(string, STRING_SECOND)?)?,
                    length,
                )),
                JOINED => {
                    let boundary = self.string_length(first()?)?;
                    let in_first = boundary.saturating_sub(start).min(length);
                    let second = (
                        self.follow(string, STRING_SECOND)?,
                        start.saturating_sub(boundary),
                        length - in_first,
                    );
                    parts.extend(
                        [second, (first()?, start, in_first)].into_iter().filter(|part| part.2 > 0),
                    );
                }
                _ => return None,
            }
        }
        None
    }

    fn read_units(
        &self,
        data: u64,
        kind: u16,
        start: u32,
        length: u32,
        take: &mut impl FnMut(u16),
    ) -> Option<()> {
        let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
        for done in (0..length).step_by(PIECE_UNITS as usize) {
            let address = data.wrapping_add(width * (u64::from(start) + u64::from(done)));
            let bytes =
                self.memory.bytes(address, width * u64::from(PIECE_UNITS.min(length - done)))?;
            match width {
                1 => bytes.into_iter().for_each(|byte| take(byte.into())),
                _ => bytes.as_chunks().0.iter().for_each(|unit| take(u16::from_ne_bytes(*unit))),
            }
        }
        Some(())
    }
}
