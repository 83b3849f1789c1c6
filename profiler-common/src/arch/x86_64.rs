//! x86-64.

use super::{Rule, SignalFrame};
use crate::runtimes::Heap;

/// How far a call moves the stack pointer.
pub const RETURN_ADDRESS_BYTES: u64 = 8;

/// Bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;

/// The rule at a function's first instruction.
pub const AT_ENTRY: Rule = Rule::after_pushing(0);

pub const SIGNAL_FRAME: SignalFrame =
    SignalFrame { context: 0, bp: 120, bx: 128, stack_pointer: 160, instruction_pointer: 168 };

/// Whether generated code has frame pointers in every runtime.
pub const HAS_FRAME_RECORDS: bool = false;

/// Whether a `pthread_t` is that of the thread with this thread pointer.
#[inline(always)]
pub fn is_thread(id: u64, thread_pointer: u64) -> bool {
    id == thread_pointer
}

/// The address of a file's thread-local block, with glibc. `slot` is where the loader has put the file's module
/// number. It is zero for a program, which is module 1.
#[inline(always)]
pub fn thread_local_block(thread_pointer: u64, slot: u64, heap: &impl Heap) -> u64 {
    let module: u64 = if slot == 0 { 1 } else { heap.read(slot) };
    heap.read(heap.field::<u64>(thread_pointer, 8).wrapping_add(module.wrapping_mul(16)))
}
