//! The tables of a compiled method that lead from a place in its code to a scope, which says what was inlined there.

use std::ops::Range;

use super::structures::Structures;
use crate::runtimes::memory::TargetMemory;

const MAX_DESCRIPTORS: u64 = 1 << 20;
/// The first and the last descriptor are of no place.
const SENTINELS: u64 = 2;

/// Byte offsets in a compiled method, unless they say otherwise.
pub struct DebugInfoLayout {
    pub block_is_used: u16,
    pub method: u16,
    /// The pointer to the set of maps, and the count in that.
    reference_maps: u16,
    map_count: u16,
    /// The size of a `PcDesc`, which leads from a place in the code to a scope, and its two fields.
    descriptor_bytes: u16,
    descriptor_offset: u16,
    descriptor_scope: u16,
    descriptors: u16,
    tables: Tables,
    verified_entry: VerifiedEntry,
}

/// Where a method starts, after the code that checks the class of its receiver.
enum VerifiedEntry {
    Address(u16),
    /// Since Java 23 it counts from the start of the code.
    Offset(u16),
}

enum Tables {
    /// Up to Java 22 they follow the code.
    InBlob {
        descriptors_end: u16,
        scopes: u16,
        metadata: u16,
    },
    Apart {
        immutable_data: u16,
        scopes: u16,
        metadata: Metadata,
    },
}

enum Metadata {
    InBlob {
        data: u16,
        within: u16,
    },
    /// Since Java 25.
    AfterRelocations {
        mutable_data: u16,
        relocation_bytes: u16,
    },
}

/// The addresses of one method's tables.
pub struct DebugInfo {
    descriptors: Range<u64>,
    pub scopes: u64,
    pub metadata: u64,
}

impl DebugInfoLayout {
    pub fn new(structures: &Structures) -> Option<Self> {
        let offset = |name| structures.offset(name);
        let tables = match offset("nmethod::_immutable_data") {
            None => Tables::InBlob {
                descriptors_end: offset("nmethod::_dependencies_offset")?,
                scopes: offset("CompiledMethod::_scopes_data_begin")?,
                metadata: offset("nmethod::_metadata_offset")?,
            },
            Some(immutable_data) => Tables::Apart {
                immutable_data,
                scopes: offset("nmethod::_scopes_data_offset")?,
                metadata: match offset("CodeBlob::_mutable_data") {
                    Some(mutable_data) => Metadata::AfterRelocations {
                        mutable_data,
                        relocation_bytes: offset("CodeBlob::_relocation_size")?,
                    },
                    None => Metadata::InBlob {
                        data: offset("CodeBlob::_data_offset")?,
                        within: offset("nmethod::_metadata_offset")?,
                    },
                },
            },
        };
        Some(Self {
            block_is_used: offset("HeapBlock::Header::_used")?,
            method: structures.any(&["nmethod::_method", "CompiledMethod::_method"])?,
            reference_maps: offset("CodeBlob::_oop_maps")?,
            map_count: offset("ImmutableOopMapSet::_count")?,
            descriptor_bytes: offset("PcDesc").filter(|bytes| *bytes > 0)?,
            descriptor_offset: offset("PcDesc::_pc_offset")?,
            descriptor_scope: offset("PcDesc::_scope_decode_offset")?,
            descriptors: offset("nmethod::_scopes_pcs_offset")?,
            tables,
            verified_entry: offset("nmethod::_verified_entry_point")
                .map(VerifiedEntry::Address)
                .or_else(|| offset("nmethod::_verified_entry_offset").map(VerifiedEntry::Offset))?,
        })
    }

    pub fn of(&self, blob: u64, memory: &TargetMemory) -> Option<DebugInfo> {
        let beyond =
            |base: u64, field| Some(base.wrapping_add(memory.value::<u32>(blob, field)?.into()));
        Some(match self.tables {
            Tables::InBlob { descriptors_end, scopes, metadata } => DebugInfo {
                descriptors: beyond(blob, self.descriptors)?..beyond(blob, descriptors_end)?,
                scopes: memory.word(blob, scopes)?,
                metadata: beyond(blob, metadata)?,
            },
            Tables::Apart { immutable_data, scopes, ref metadata } => {
                let base = memory.word(blob, immutable_data)?;
                let scopes = beyond(base, scopes)?;
                let metadata = match *metadata {
                    Metadata::InBlob { data, within } => {
                        beyond(blob, data)?.wrapping_add(memory.value::<u16>(blob, within)?.into())
                    }
                    Metadata::AfterRelocations { mutable_data, relocation_bytes } => {
                        beyond(memory.word(blob, mutable_data)?, relocation_bytes)?
                    }
                };
                DebugInfo { descriptors: beyond(base, self.descriptors)?..scopes, scopes, metadata }
            }
        })
    }

    /// `code` is the address at which the blob's code starts.
    pub fn verified_entry(&self, blob: u64, code: u64, memory: &TargetMemory) -> Option<u64> {
        match self.verified_entry {
            VerifiedEntry::Address(field) => memory.word(blob, field),
            VerifiedEntry::Offset(field) => {
                Some(code.wrapping_add(memory.value::<u16>(blob, field)?.into()))
            }
        }
    }

    pub fn descriptors<'a>(
        &'a self,
        info: &DebugInfo,
        memory: &'a TargetMemory,
    ) -> Descriptors<'a> {
        let Range { start, end } = info.descriptors;
        let count = end.saturating_sub(start) / u64::from(self.descriptor_bytes);
        Descriptors { layout: self, start, count: count.min(MAX_DESCRIPTORS), memory }
    }
}

/// They are sorted by their offsets in the code.
pub struct Descriptors<'a> {
    layout: &'a DebugInfoLayout,
    start: u64,
    count: u64,
    memory: &'a TargetMemory<'a>,
}

impl Descriptors<'_> {
    fn field(&self, index: u64, offset: u16) -> Option<i32> {
        let address = self.start.wrapping_add(index * u64::from(self.layout.descriptor_bytes));
        if index < self.count { self.memory.value(address, offset) } else { Some(0) }
    }

    pub fn offset(&self, index: u64) -> Option<i64> {
        self.field(index, self.layout.descriptor_offset).map(i64::from)
    }

    /// Zero is no scope.
    pub fn scope(&self, index: u64) -> Option<u32> {
        self.field(index, self.layout.descriptor_scope).map(i32::cast_unsigned)
    }

    /// Returns the index of the first that is at or after `offset`.
    pub fn first_from(&self, offset: i64) -> Option<u64> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.offset(middle)? < offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Some(low)
    }

    /// Each safepoint has one descriptor and one map of references. With `-XX:+DebugNonSafepoints`, or for
    /// a tool that asks, further descriptors cover all other instructions.
    pub fn cover_all_code(&self, blob: u64) -> Option<bool> {
        let maps = self.memory.word(blob, self.layout.reference_maps)?;
        let safepoints = self.memory.value::<u32>(maps, self.layout.map_count).unwrap_or(0);
        Some(self.count > u64::from(safepoints) + SENTINELS)
    }
}
