//! arm64.

use super::{Registers, Rule, RuleKind, SignalFrame, Slot, register};
use crate::runtimes::Heap;

/// A call leaves the stack pointer as it is.
pub const RETURN_ADDRESS_BYTES: u64 = 0;

/// Go keeps the frame pointer just below the stack pointer.
pub const RED_ZONE: u64 = 16;

/// The rule at a function's first instruction.
pub const AT_ENTRY: Rule = Rule { kind: RuleKind::LINKED, ..Rule::offset(register::SP, 0) };
pub const SIGNAL: Rule = Rule::only(RuleKind::LINKED_SIGNAL);

pub const SIGNAL_FRAME: SignalFrame =
    SignalFrame { context: 128, bp: 416, bx: 424, stack_pointer: 432, instruction_pointer: 440 };

/// Whether generated code has frame pointers in every runtime.
pub const HAS_FRAME_RECORDS: bool = true;

/// For each position in [`Registers::general`], the number of the register that it holds. 31 is the stack pointer.
/// Compilers base a frame on those from 9 to 17 while they probe the stack, and runtimes use 12, 13, 19 and 22.
pub const KEPT: [u8; 16] = [16, 17, 19, 30, 20, 22, 29, 31, 8, 9, 10, 11, 12, 13, 14, 15];

/// The position of the register with this number.
#[inline(always)]
pub const fn position(number: u16) -> Option<u8> {
    let mut position = 0;
    while position < KEPT.len() {
        if KEPT[position] as u16 == number {
            return Some(position as u8);
        }
        position += 1;
    }
    None
}

/// The value of a register that is among [`KEPT`].
#[inline(always)]
pub fn x<const NUMBER: u16>(registers: &Registers) -> u64 {
    registers.general[const { position(NUMBER).unwrap() as usize }]
}

/// The frame pointer and the link register are saved at these offsets from the CFA, if at all. `None` if the
/// link register is too far from both ends of the frame.
pub fn linked(
    base: u8,
    offset: i32,
    frame_pointer: Option<i64>,
    link: Option<i64>,
) -> Option<Rule> {
    let slot = |saved: Option<i64>| match saved {
        Some(saved) => {
            Slot::from_cfa(saved).or_else(|| Slot::from_base(saved.checked_add(offset.into())?))
        }
        None => Some(Slot::UNCHANGED),
    };
    Some(Rule {
        base,
        offset,
        bp: slot(frame_pointer).unwrap_or(Slot::UNCHANGED),
        bx: slot(link)?,
        ..AT_ENTRY
    })
}

/// Whether a `pthread_t` is that of the thread with this thread pointer. The C library's description of
/// a thread ends where that points.
#[inline(always)]
pub fn is_thread(id: u64, thread_pointer: u64) -> bool {
    thread_pointer.wrapping_sub(id) < 4096
}

/// The address of a file's thread-local block, with glibc. `slot` is a descriptor that the loader has filled in
/// with an offset from the thread pointer. It is zero for a program, which is module 1.
#[inline(always)]
pub fn thread_local_block(thread_pointer: u64, slot: u64, heap: &impl Heap) -> u64 {
    if slot == 0 {
        heap.field(heap.read(thread_pointer), 16)
    } else {
        thread_pointer.wrapping_add(heap.field(slot, 8))
    }
}
