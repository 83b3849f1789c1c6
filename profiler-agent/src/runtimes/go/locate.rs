//! Finds the table in a file. An external linker leaves it in no section of its own.

use std::collections::HashMap;

use object::Object;

use super::pclntab::Version;
use crate::binaries::elf::{self, Elf, Layout};

/// Positions in `runtime.moduledata`, in words.
const FUNCTION_NAMES: u64 = 1;
const TEXT: u64 = 22;

#[derive(Clone, Copy, Debug)]
pub struct Places {
    /// File offsets.
    pub(super) table: usize,
    pub(super) function_data: Option<usize>,
    /// The address from which functions' entries count.
    pub(super) text: u64,
}

pub fn locate(elf: &Elf, layout: &Layout) -> Option<Places> {
    elf::section(elf, ".go.buildinfo").or_else(|| elf::section(elf, ".note.go.buildid"))?;
    let file = elf.data();
    let word = |address| layout.word(file, address);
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
        let version = Version::of(layout.bytes_from(file, table)?.bytes)?;
        let member = |position: u64| pointer(module.checked_add(8 * position)?);
        if member(FUNCTION_NAMES)? != table.checked_add(word(table.checked_add(32)?)?)? {
            return None;
        }
        let function_data = member(if version == Version::From118 { 38 } else { 40 })
            .and_then(|address| layout.offset_of(address));
        Some(Places {
            table: layout.offset_of(table)? as usize,
            function_data: function_data.map(|offset| offset as usize),
            text: member(TEXT)?,
        })
    })
}
