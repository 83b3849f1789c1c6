//! Reads the tables in which HotSpot describes its own structures.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::elf::{self, Elf};
use crate::runtimes::memory::TargetMemory;

/// Each holds a table's address, the size of its rows, or the offset of a column.
const SYMBOLS: [&str; 11] = [
    "Structs",
    "StructEntryArrayStride",
    "StructEntryTypeNameOffset",
    "StructEntryFieldNameOffset",
    "StructEntryIsStaticOffset",
    "StructEntryOffsetOffset",
    "StructEntryAddressOffset",
    "Types",
    "TypeEntryArrayStride",
    "TypeEntryTypeNameOffset",
    "TypeEntrySizeOffset",
];
/// The tables have about a thousand rows.
const MAX_ROWS: u64 = 4096;

/// The file's own addresses of [`SYMBOLS`].
#[derive(Serialize, Deserialize)]
pub struct Exports([u64; SYMBOLS.len()]);

impl Exports {
    pub fn of(elf: &Elf) -> Option<Self> {
        let found = SYMBOLS
            .iter()
            .map(|name| Some(elf::exported(elf, &format!("gHotSpotVM{name}"))?.start));
        Some(Self(found.collect::<Option<Vec<_>>>()?.try_into().ok()?))
    }
}

/// By `Type::field`, a field's offset or a static field's address. By `Type`, its size.
pub struct Structures(HashMap<String, u64>);

impl Structures {
    /// Some entries are filled in at run time, so the file would not do.
    pub fn read(Exports(symbols): &Exports, load_bias: u64, memory: &TargetMemory) -> Option<Self> {
        let values = symbols.iter().map(|address| memory.word(load_bias, *address));
        let [
            fields,
            field_bytes,
            owner,
            name,
            is_static,
            offset,
            address,
            types,
            type_bytes,
            type_name,
            size,
        ] = values.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let rows = |table: u64, bytes: u64| {
            (0..MAX_ROWS).map(move |row| table.wrapping_add(row.wrapping_mul(bytes)))
        };
        let text = |row, column| memory.c_string(memory.word(row, column)?);
        let fields = rows(fields, field_bytes).map_while(|row| {
            let column = if memory.value::<i32>(row, is_static)? == 0 { offset } else { address };
            Some((
                format!("{}::{}", text(row, owner)?, text(row, name)?),
                memory.word(row, column)?,
            ))
        });
        let types = rows(types, type_bytes)
            .map_while(|row| Some((text(row, type_name)?, memory.word(row, size)?)));
        Some(Self(fields.chain(types).collect()))
    }

    /// The first of these that exists. Versions move and rename fields.
    pub fn any(&self, names: &[&str]) -> Option<u16> {
        names.iter().find_map(|name| self.offset(name))
    }

    pub fn offset(&self, name: &str) -> Option<u16> {
        self.address(name)?.try_into().ok()
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}
