//! Finds the functions and the lines that a place in optimised code belongs to.

use std::sync::atomic::Ordering::Relaxed;

use profiler_common::runtimes::v8::object;

use super::objects::{ARRAY_ELEMENTS, Objects};
use crate::runtimes::interface::{Code, Compilation};

const PAGE_BYTES: u64 = 4096;
/// How far before an instruction the header of its code is looked for.
const MAX_CODE_PAGES: usize = 64;
const MAX_TABLE_BYTES: u32 = 256 << 10;
const MAX_INLINED: usize = 64;
/// Since V8 11: where a header points to its `Code`, and where that points back and to the instructions.
const HEADER_CODE: u64 = 8;
const CODE_HEADER: u64 = 32;
const CODE_INSTRUCTIONS: u64 = 40;
/// An inlined call is described by its own position, and then by the index of its function.
const INLINING_BYTES: u64 = 16;

/// V8's `SourcePosition`. Both parts are stored one higher, so that zero means none.
#[derive(Clone, Copy)]
struct Position(u64);

impl Position {
    fn in_script(self) -> Option<u32> {
        ((self.0 >> 1) as u32 % (1 << 30)).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    fn inlining(self) -> Option<u64> {
        u64::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

impl Objects<'_> {
    /// The innermost comes first. `None` unless the address is in optimised code of `shared`.
    pub fn inlined_functions(&self, shared: u64, address: u64) -> Option<Code> {
        let constants = &self.engine.constants;
        let header = self.header_before(address)?;
        let (code, instructions) = self.code_of(header)?;
        let data = self.follow(code, constants.code.deoptimisation_data)?;
        let compilation = self.compilation(header, data)?;
        let owner = self.element(data, constants.shared_index.into())?;
        // Since V8 13 it has a wrapper.
        let is_function = |object: &u64| self.type_of(*object) == Some(constants.shared_type);
        let owner = Some(owner)
            .filter(is_function)
            .or_else(|| self.follow(owner, 8u64).filter(is_function))?;
        if owner != shared {
            self.engine.replacements.fetch_add(1, Relaxed);
            return None;
        }
        let table = self.follow(code, constants.code.deoptimisation_data + 8)?;
        let table = self
            .memory
            .bytes(table + ARRAY_ELEMENTS, self.length(table)?.min(MAX_TABLE_BYTES).into())?;
        let (mut position, mut functions) =
            (position_at(&table, address.checked_sub(instructions)?)?, Vec::new());
        while let Some(inlining) = position.inlining().filter(|_| functions.len() < MAX_INLINED) {
            let (inlinings, offset) =
                (self.element(data, constants.inlinings_index.into())?, INLINING_BYTES * inlining);
            (offset < self.length(inlinings)?.into()).then_some(())?;
            let [caller, index]: [u64; 2] =
                self.memory.value(inlinings, ARRAY_ELEMENTS + offset)?;
            let inlined = match u32::try_from(index as i32) {
                Ok(index) => {
                    self.element(self.element(data, constants.literals_index.into())?, index)?
                }
                // The function was inlined into itself.
                Err(_) => shared,
            };
            functions.push(self.function(inlined, position.in_script())?);
            // Code that has died since the sample can point to a function that was loaded after it.
            (self.script_number(inlined) <= self.engine.newest_script.load(Relaxed))
                .then_some(())?;
            position = Position(caller);
        }
        functions.push(self.function(shared, position.in_script())?);
        let compilation = (functions.len() > 1).then_some(compilation);
        Some(Code { functions, compilation, ..Code::default() })
    }

    pub fn compilation_at(&self, header: u64) -> Option<Compilation> {
        let (code, _) = self.code_of(header)?;
        self.compilation(header, self.follow(code, self.engine.constants.code.deoptimisation_data)?)
    }

    /// V8 numbers its optimisations, and keeps the number just before the function in the `data` for deoptimisation.
    fn compilation(&self, header: u64, data: u64) -> Option<Compilation> {
        let index = u64::from(self.engine.constants.shared_index).checked_sub(1)?;
        Some(Compilation {
            address: header,
            number: self.integer(data, ARRAY_ELEMENTS + 8 * index)?,
        })
    }

    /// The `Code` that has this header, and the start of its instructions.
    fn code_of(&self, header: u64) -> Option<(u64, u64)> {
        match self.engine.constants.code.header_bytes {
            Some(bytes) => Some((header, header + u64::from(bytes))),
            None => {
                let code = self
                    .follow(header, HEADER_CODE)
                    .filter(|code| self.follow(*code, CODE_HEADER) == Some(header))?;
                Some((code, self.memory.word(code, CODE_INSTRUCTIONS)?))
            }
        }
    }

    fn header_before(&self, address: u64) -> Option<u64> {
        let known_map = self.engine.code_map.load(Relaxed);
        let is_code_map = |word: u64| match known_map {
            0 => object(word).filter(|map| *map < 1 << 47).is_some_and(|map| {
                // The map of a map is its own map.
                let is_map = self
                    .follow(map, 0u64)
                    .is_some_and(|meta| self.follow(meta, 0u64) == Some(meta));
                is_map && self.type_in(map) == Some(self.engine.constants.code.header_type)
            }),
            known => word == known,
        };
        let mut end = address & !7;
        for _ in 0..MAX_CODE_PAGES {
            let start = end.checked_sub(1)? & !(PAGE_BYTES - 1);
            let bytes = self.memory.bytes(start, end - start)?;
            let mut words =
                bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).enumerate();
            if let Some((index, map)) = words.rfind(|(_, word)| is_code_map(*word)) {
                self.engine.code_map.store(map, Relaxed);
                return Some(start + 8 * index as u64);
            }
            end = start;
        }
        None
    }
}

/// The table holds pairs of differences, in offset and in position. The sign of the first marks statements.
fn position_at(table: &[u8], offset: u64) -> Option<Position> {
    let mut numbers = table.split_inclusive(|byte| byte & 0x80 == 0).map(|bytes| {
        let value =
            bytes.iter().rev().fold(0u64, |value, byte| value << 7 | u64::from(byte & 0x7f));
        (value >> 1) as i64 ^ -((value & 1) as i64)
    });
    let (mut reached, mut position) = (0u64, 0u64);
    let entries = std::iter::from_fn(|| {
        let (further, change) = (numbers.next()?, numbers.next()?);
        reached = reached.saturating_add(if further < 0 { !further } else { further } as u64);
        position = position.wrapping_add_signed(change);
        (reached <= offset).then_some(Position(position))
    });
    entries.last()
}
