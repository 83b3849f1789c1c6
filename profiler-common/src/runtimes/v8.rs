//! Finds the JavaScript function of a frame of V8. It runs in BPF.
//!
//! All of V8's code keeps frame pointers, in each tier, and a JavaScript frame holds its function.

use bytemuck::{Pod, Zeroable};

use super::{Attached, Description, Heap, RuntimeFrame, digest, tag};
use crate::unwind::{Memory, Registers, Rule};

/// Bytes below the frame pointer. Any other frame has a small integer in place of the context.
const CONTEXT_SLOT: u64 = 8;
const FUNCTION_SLOT: u64 = 16;
/// Only interpreted and baseline frames have this.
const BYTECODE_SLOT: u64 = 32;
/// Where a `SharedFunctionInfo` points to its bytecode, or to its baseline code.
const SHARED_DATA: u16 = 8;
/// This bit in a frame's address says that the function counts only if the frame runs its optimised code.
pub const UNCONFIRMED: u64 = 1;

/// The functions of one file mostly lie side by side, so each sort of object is read through its own buffer.
mod buffer {
    pub const FUNCTIONS: usize = 0;
    pub const SHARED: usize = 1;
    pub const SCRIPTS: usize = 2;
    pub const CODE: usize = 3;
}

/// Byte offsets in a `JSFunction`, a `SharedFunctionInfo` and a `Script`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub function_shared: u16,
    pub shared_name: u16,
    pub shared_script: u16,
    /// Of the function's number within its script.
    pub shared_literal_id: u16,
    pub script_id: u16,
    /// Of the bytecode in baseline code.
    pub code_bytecode: u16,
    pub padding: [u16; 2],
}

impl Attached for Layout {
    const TAG: u8 = tag::V8;
}

/// The address of the object that a tagged value points to. `None` for a small integer.
#[inline(always)]
pub fn object(value: u64) -> Option<u64> {
    (value & 3 == 1).then_some(value & !3)
}

/// Tells the code at an address from other code that is there later.
#[inline(always)]
pub fn code_check(code_address: u64, heap: &impl Heap) -> u32 {
    (digest([heap.buffered_field(buffer::CODE, code_address, 0)]) >> 32) as u32
}

/// Compiled code is of one function. The interpreter's is shared, and its frames hold their bytecode. Where
/// that would be, other frames mostly have a number, which is left out.
#[inline(always)]
pub(super) fn frame_key(registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
    let bytecode = stack.read(registers.frame_pointer().wrapping_sub(BYTECODE_SLOT))?;
    let function = function_of(registers, stack)?;
    let is_pointer = bytecode % 8 == 1 && bytecode > u32::MAX.into();
    Some(digest([registers.code_address, function, if is_pointer { bytecode } else { 0 }]))
}

/// The address of the frame's `JSFunction`. `None` unless it is a JavaScript frame.
#[inline(always)]
fn function_of(registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
    let base = registers.frame_pointer();
    // A prologue has not pushed the two slots yet.
    let slot = base.checked_sub(FUNCTION_SLOT).filter(|slot| *slot >= registers.sp())?;
    let function = object(stack.read(slot)?)?;
    object(stack.read(base - CONTEXT_SLOT)?).and(Some(function))
}

impl Layout {
    /// Tells a `SharedFunctionInfo` from another that the collector has since put at its address.
    #[inline(always)]
    pub fn function_check(&self, shared: u64, heap: &impl Heap) -> u32 {
        let literal_id: i32 = heap.buffered_field(buffer::SHARED, shared, self.shared_literal_id);
        let owner = if literal_id < 0 {
            // A built-in or native function has no script.
            heap.field(shared, self.shared_name)
        } else {
            let script: u64 = heap.buffered_field(buffer::SHARED, shared, self.shared_script);
            heap.buffered_field(buffer::SCRIPTS, script & !3, self.script_id)
        };
        (digest([owner, literal_id as u64]) >> 32) as u32
    }

    fn has_bytecode(&self, shared: u64, bytecode: u64, heap: &impl Heap) -> bool {
        let data: u64 = heap.field(shared, SHARED_DATA);
        object(bytecode).is_some()
            && [data, heap.field(data & !3, self.code_bytecode)].contains(&bytecode)
    }

    /// The frame's address is its `SharedFunctionInfo`, and its detail holds the two check values.
    #[inline(always)]
    pub(super) fn describe<H: Heap>(
        &self,
        registers: &Registers,
        stack: &mut impl Memory,
        heap: &H,
    ) -> Option<Description> {
        let (base, function) = (registers.frame_pointer(), function_of(registers, stack)?);
        let shared =
            object(heap.buffered_field(buffer::FUNCTIONS, function, self.function_shared))?;
        // The collector moves and frees functions all the time, so another may be there by now.
        let is_in_doubt = H::IS_LATE
            && heap.field::<i32>(shared, self.shared_literal_id) >= 0
            && !stack
                .read(base.wrapping_sub(BYTECODE_SLOT))
                .is_some_and(|bytecode| self.has_bytecode(shared, bytecode, heap));
        let detail = u64::from(self.function_check(shared, heap)) << 32
            | u64::from(code_check(registers.code_address, heap));
        let address = if is_in_doubt { shared | UNCONFIRMED } else { shared };
        Some(Description {
            witness: function,
            ..Description::new(RuntimeFrame::new(tag::V8, address, detail), Rule::GUESS)
        })
    }
}
