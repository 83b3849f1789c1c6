//! Finds the methods that a place in compiled code belongs to, with those that were inlined.

use profiler_model::Line;

use super::debug_info::DebugInfo;
use super::safepoints::next_safepoints;
use super::vm::Jvm;
use crate::runtimes::interface::Code;
use crate::runtimes::memory::TargetMemory;

const MAX_INLINED: usize = 64;
/// A scope starts with three numbers.
const SCOPE_BYTES: u64 = 15;
/// A descriptor that follows a call within so many bytes is taken to be of the same scope.
const NEAR_BYTES: i64 = 32;

/// An offset in a method's code, and whether a call returns to it.
type Place = (u32, bool);
/// The address of a method, and the position in its bytecodes.
type Inlined = (u64, u32);

/// Keeps the outer methods of a chain of inlined calls that another chain shares. Both are innermost first.
fn shared_methods(mut first: Vec<Inlined>, second: Vec<Inlined>) -> Vec<Inlined> {
    let pairs = || first.iter().rev().zip(second.iter().rev());
    let same_calls = pairs().take_while(|(first, second)| first == second).count();
    let parts_ways_within =
        pairs().nth(same_calls).is_some_and(|(first, second)| first.0 == second.0);
    first.split_off(first.len() - same_calls - usize::from(parts_ways_within))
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

    /// Returns the methods that are known to be open at a place, innermost first.
    fn open_at(
        &self,
        blob: u64,
        (offset, is_call): Place,
        memory: &TargetMemory,
    ) -> Option<Vec<Inlined>> {
        let info = self.debug_info.of(blob, memory)?;
        let (descriptors, offset) = (self.debug_info.descriptors(&info, memory), i64::from(offset));
        let next = descriptors.first_from(offset)?;
        let chain_of = |index| self.chain(&info, descriptors.scope(index)?, memory);
        let mut chain = chain_of(next)?;
        if is_call {
            // A call to the clock or to a copy routine has no descriptor, and the next one may be of any
            // inlined method. So only those count that are also open before the call.
            let is_far = descriptors.offset(next)? - offset > NEAR_BYTES;
            return Some(if is_far {
                shared_methods(chain, chain_of(next.max(1) - 1)?)
            } else {
                chain
            });
        }
        if descriptors.cover_all_code(blob)? {
            return Some(chain);
        }
        let code = self.vm.part(blob, self.vm.layout.blob_code, memory);
        let ahead = memory.by_blocks(|blocks| {
            let descriptors = self.debug_info.descriptors(&info, blocks);
            let scope_at = |address: u64| {
                let offset = address.wrapping_sub(code).cast_signed();
                let index = descriptors.first_from(offset)?;
                descriptors.scope(index).filter(|_| descriptors.offset(index) == Some(offset))
            };
            let scopes = next_safepoints(code.wrapping_add_signed(offset - 1), scope_at, blocks)?;
            let chains = scopes.into_iter().map(|scope| self.chain(&info, scope, blocks));
            chains.reduce(|first, second| Some(shared_methods(first?, second?)))?
        });
        Some(ahead.unwrap_or_else(|| chain.split_off(chain.len().saturating_sub(1))))
    }

    pub fn compiled(
        &self,
        blob: u64,
        compile_id: u32,
        place @ (offset, _): Place,
        memory: &TargetMemory,
    ) -> Option<Code> {
        let method = self.live_method(blob, compile_id, memory)?;
        let chain = if offset == 0 { Vec::new() } else { self.open_at(blob, place, memory)? };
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

    /// A call site first enters the method that it called last time, and that checks whether the receiver still
    /// has its class. So the thread may be on its way to another method.
    pub fn checks_receiver_at(&self, blob: u64, address: u64, memory: &TargetMemory) -> bool {
        let code = self.vm.part(blob, self.vm.layout.blob_code, memory);
        let entry = self.debug_info.verified_entry(blob, code, memory);
        entry.is_some_and(|entry| (code..entry).contains(&address))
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
