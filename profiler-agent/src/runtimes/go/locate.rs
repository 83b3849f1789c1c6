//! Finds the table in a file. An external linker leaves it in no section of its own.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use object::Object;

use super::pclntab::{Pclntab, Places, Version};
use crate::elf::{self, Elf, Segments};

/// Positions in `runtime.moduledata`, in words.
const FUNCTION_NAMES: u64 = 1;
const TEXT: u64 = 22;
/// Where `gofunc` may be, from which the positions of inline trees count. It is word 38 in Go 1.18
/// and word 40 in 1.20, and releases move it without changing the table's magic number.
const FUNCTION_DATA: Range<u64> = 32..56;

pub fn is_go(elf: &Elf) -> bool {
    [".go.buildinfo", ".note.go.buildid"].iter().any(|name| elf::section(elf, name).is_some())
}

pub fn locate(elf: &Elf, segments: &Segments) -> Option<Places> {
    let file = elf.data();
    let word = |address| segments.word(file, address);
    // In a position-independent file, a pointer may be only in its relocation.
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let relocated: HashMap<u64, u64> =
        relocations.map(|(address, relocation)| (address, relocation.addend() as u64)).collect();
    let pointer = |address| relocated.get(&address).copied().or_else(|| word(address));

    // The module's description starts with a pointer to the table, and then one to its names.
    let data = [".go.module", ".noptrdata", ".data"]
        .into_iter()
        .filter_map(|name| elf::section(elf, name));
    data.flat_map(|section| section.range().step_by(8)).find_map(|module| {
        let table = pointer(module)?;
        Version::of(segments.bytes_from(file, table)?.bytes)?;
        let member = |position: u64| pointer(module.checked_add(8 * position)?);
        if member(FUNCTION_NAMES)? != table.checked_add(word(table.checked_add(32)?)?)? {
            return None;
        }
        let places = Places {
            table: segments.offset_of(table)?.0 as usize,
            function_data: None,
            text: member(TEXT)?,
        };
        let candidates = FUNCTION_DATA.filter_map(|position| segments.offset_of(member(position)?));
        let mut verified = BTreeSet::from_iter(candidates)
            .into_iter()
            .map(|offset| Places { function_data: Some(offset.0 as usize), ..places })
            .filter(|places| {
                Pclntab::new(file, *places).is_some_and(|table| table.inline_trees_fit())
            });
        // Wrong frames are worse than none, so a choice between two is not made.
        Some(verified.next().filter(|_| verified.next().is_none()).unwrap_or(places))
    })
}
