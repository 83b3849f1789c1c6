//! Finds the methods that a place in compiled code belongs to, with those that were inlined.

use profiler_model::Line;

use super::structures::Structures;
use super::vm::Jvm;
use crate::runtimes::interface::Code;
use crate::runtimes::memory::TargetMemory;

const MAX_INLINED: usize = 64;
/// A scope starts with three numbers.
const SCOPE_BYTES: u64 = 15;
/// A descriptor that follows a call within so many bytes is taken to be of the same scope.
const NEAR_BYTES: i64 = 32;
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Byte offsets in a compiled method, unless they say otherwise.
pub struct DebugInfoLayout {
    block_is_used: u16,
    method: u16,
    /// The size of a `PcDesc`, which leads from a place in the code to a scope, and its two fields.
    descriptor_bytes: u16,
    descriptor_offset: u16,
    descriptor_scope: u16,
    descriptors: u16,
    tables: Tables,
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

/// An offset in a method's code, and whether a call returns to it.
type Place = (u32, bool);
/// The address of a method, and the position in its bytecodes.
type Inlined = (u64, u32);

/// The addresses of one method's tables.
struct DebugInfo {
    descriptors: std::ops::Range<u64>,
    scopes: u64,
    metadata: u64,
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
            descriptor_bytes: offset("PcDesc").filter(|bytes| *bytes > 0)?,
            descriptor_offset: offset("PcDesc::_pc_offset")?,
            descriptor_scope: offset("PcDesc::_scope_decode_offset")?,
            descriptors: offset("nmethod::_scopes_pcs_offset")?,
            tables,
        })
    }

    fn of(&self, blob: u64, memory: &TargetMemory) -> Option<DebugInfo> {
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

    /// Returns the scope of the first descriptor at or after `offset`, where zero is none. For a call that is
    /// not near that descriptor, it also returns the scope of the one before.
    fn scopes_at(
        &self,
        info: &DebugInfo,
        (offset, is_call): Place,
        memory: &TargetMemory,
    ) -> Option<(u32, Option<u32>)> {
        let bytes = u64::from(self.descriptor_bytes);
        let count = (info.descriptors.end.saturating_sub(info.descriptors.start) / bytes)
            .min(MAX_DESCRIPTORS);
        let descriptor = |index: u64| info.descriptors.start + index * bytes;
        let offset_of =
            |index| memory.value::<i32>(descriptor(index), self.descriptor_offset).map(i64::from);
        let scope_of = |index| memory.value(descriptor(index), self.descriptor_scope);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if offset_of(middle)? < offset.into() {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        if low == count {
            return Some((0, None));
        }
        let is_far = is_call && offset_of(low)? - i64::from(offset) > NEAR_BYTES;
        Some((scope_of(low)?, is_far.then(|| low.checked_sub(1).and_then(scope_of).unwrap_or(0))))
    }
}

/// Returns how many of the outer methods two chains of inlined calls share. Both are given innermost first.
fn shared_methods(first: &[Inlined], second: &[Inlined]) -> usize {
    let pairs = || first.iter().rev().zip(second.iter().rev());
    let same_calls = pairs().take_while(|(first, second)| first == second).count();
    let parts_ways_within =
        pairs().nth(same_calls).is_some_and(|(first, second)| first.0 == second.0);
    same_calls + usize::from(parts_ways_within)
}

impl Jvm {
    /// Returns the methods of a scope, innermost first.
    fn chain(
        &self,
        info: &DebugInfo,
        mut scope: u32,
        memory: &TargetMemory,
    ) -> Option<Vec<Inlined>> {
        let mut chain = Vec::new();
        while scope != 0 && chain.len() < MAX_INLINED {
            let bytes = memory.bytes_up_to(info.scopes.wrapping_add(scope.into()), SCOPE_BYTES);
            let mut bytes = bytes.into_iter();
            let [caller, index, bytecode] = [(); 3].map(|()| self.encoding.unsigned(&mut bytes));
            // The index counts from 1, and the bytecode from -1.
            let method = memory.word(info.metadata, 8 * u64::from(index?.checked_sub(1)?))?;
            chain.push((method, bytecode?.saturating_sub(1)));
            scope = caller?;
        }
        Some(chain)
    }

    pub fn compiled(
        &self,
        blob: u64,
        compile_id: u32,
        place @ (offset, _): Place,
        memory: &TargetMemory,
    ) -> Option<Code> {
        let method = self.live_method(blob, compile_id, memory)?;
        let info = self.debug_info.of(blob, memory)?;
        let (scope, before) = if offset == 0 {
            (0, None)
        } else {
            self.debug_info.scopes_at(&info, place, memory)?
        };
        let mut chain = self.chain(&info, scope, memory)?;
        // A call to the clock or to a copy routine has no descriptor, and the next one may be of any
        // inlined method. So only those count that are also open before the call.
        if let Some(before) = before {
            let shared = shared_methods(&chain, &self.chain(&info, before, memory)?);
            chain.drain(..chain.len() - shared);
        }
        let (mut functions, outermost) = (Vec::new(), chain.last().map(|(method, _)| *method));
        for (inlined, bytecode) in chain {
            let code = self.method(inlined, memory)?;
            let line = code.line_at(bytecode);
            functions.extend(
                code.functions
                    .into_iter()
                    .map(|function| Line { line: line.unwrap_or(function.line), ..function }),
            );
        }
        if outermost != Some(method) {
            functions = self.method(method, memory)?.functions;
        }
        // A class is unloaded only after the code that refers to it.
        self.live_method(blob, compile_id, memory).map(|_| Code { functions, ..Code::default() })
    }

    /// The method of the blob, if that is still the one which was sampled. A freed blob keeps most of its header.
    pub fn live_method(&self, blob: u64, compile_id: u32, memory: &TargetMemory) -> Option<u64> {
        let block = blob.wrapping_sub(self.vm.layout.block_bytes.into());
        let is_live = self.vm.blob_at(blob, memory) == Some(blob)
            && memory.value::<u8>(block, self.debug_info.block_is_used)? != 0
            && memory.value::<u32>(blob, self.vm.layout.compile_id)? == compile_id;
        memory.word(blob, self.debug_info.method).filter(|method| is_live && *method != 0)
    }
}
