//! HotSpot's frames on arm64. Each has the frame pointer and the return address at its top, as on x86-64.

use super::{MAX_STUB_FRAME, has_no_frame, return_slot, whole_frame};
use crate::arch::aarch64::{AT_ENTRY, x};
use crate::arch::{Registers, Rule, RuleKind};
use crate::runtimes::Heap;
use crate::runtimes::hotspot::Vm;
use crate::unwind::Memory;

/// Bytes below the frame pointer of an interpreted frame.
pub const BYTECODE_SLOT: u64 = 9 * 8;

/// `stp x29, x30, [sp, #-16]!` and `ldp x29, x30, [sp], #16`.
const PUSH_PAIR: u32 = 0xa9bf_7bfd;
const POP_PAIR: u32 = 0xa8c1_7bfd;
/// The same two at any offset from the stack pointer.
const STORE_PAIR: u32 = 0xa900_7bfd;
const LOAD_PAIR: u32 = 0xa940_7bfd;
const ANY_OFFSET: u32 = 0x7f << 15;
/// `sub sp, sp, #N` and `add sp, sp, #N`, and `sub sp, sp, x8`.
const SUB_SP: u32 = 0xd100_03ff;
const ADD_SP: u32 = 0x9100_03ff;
const ANY_IMMEDIATE: u32 = 0x1fff << 10;
const SUB_SP_REGISTER: u32 = 0xcb28_63ff;
const MOV_FP_SP: u32 = 0x9100_03fd;
const RET: u32 = 0xd65f_03c0;
/// A prologue ends so few instructions after its last change of the stack, even with the collector's barrier.
const MAX_PROLOGUE_TAIL: u64 = 16;
/// The arguments and the locals of a method take less than this.
const MAX_LOCALS_BYTES: u64 = 8 << 16;

#[inline(always)]
fn link(registers: &Registers) -> u64 {
    registers.without_signature(x::<30>(registers))
}

#[inline(always)]
pub fn bytecode_pointer(registers: &Registers) -> u64 {
    x::<22>(registers)
}

/// For a rule that is based on the stack pointer.
#[inline(always)]
pub fn return_address(rule: Rule, registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
    if rule.kind == RuleKind::LINKED {
        return Some(link(registers));
    }
    stack.read(return_slot(rule, registers.sp())).map(|signed| registers.without_signature(signed))
}

/// For a compiled method whose frame is not yet built, or is taken down already. It is built at `complete`.
#[inline(always)]
pub fn partial_frame(address: u64, complete: u64, bytes: i32, heap: &impl Heap) -> Option<Rule> {
    if address < complete {
        return Some(in_prologue(address, bytes, heap));
    }
    // An epilogue is `ldp; add sp` or `add sp; ldp`, then up to three instructions that poll for a safepoint, and `ret`.
    match word_before(address, 0, heap) {
        RET => return Some(AT_ENTRY),
        POP_PAIR => return Some(whole_frame(16)),
        _ => {}
    }
    for back in 1..=4 {
        match word_before(address, back, heap) {
            RET => break,
            POP_PAIR => return Some(AT_ENTRY),
            word if word & !ANY_IMMEDIATE == ADD_SP => {
                return (word_before(address, back + 1, heap) & !ANY_OFFSET == LOAD_PAIR)
                    .then_some(AT_ENTRY);
            }
            _ => {}
        }
    }
    None
}

/// The instruction that is so many before the address.
#[inline(always)]
fn word_before(address: u64, back: u64, heap: &impl Heap) -> u32 {
    heap.read(address.wrapping_sub(4 * back))
}

/// A prologue is `sub sp; stp`, or for a large frame `stp` with a push, `[mov x29, sp]` and `sub sp`.
#[inline(always)]
fn in_prologue(address: u64, bytes: i32, heap: &impl Heap) -> Rule {
    for back in 1..=MAX_PROLOGUE_TAIL {
        let word = word_before(address, back, heap);
        if word & !ANY_OFFSET == STORE_PAIR {
            return whole_frame(bytes);
        } else if word == PUSH_PAIR {
            return whole_frame(16);
        } else if (word & !ANY_IMMEDIATE == SUB_SP) | (word == SUB_SP_REGISTER) {
            let has_pushed = word == SUB_SP_REGISTER
                || matches!(word_before(address, back + 1, heap), PUSH_PAIR | MOV_FP_SP);
            return if has_pushed {
                whole_frame(bytes)
            } else {
                Rule { offset: bytes, ..AT_ENTRY }
            };
        }
    }
    AT_ENTRY
}

/// For the innermost frame, if the interpreter is entering or leaving a method that other code has called.
/// Returns the rule, and the caller's stack pointer. If the interpreter has called it, the frame pointer
/// is the caller's, and the sample counts for that.
#[inline(always)]
pub fn between_methods(
    vm: &Vm,
    registers: &Registers,
    stack: &mut impl Memory,
) -> Option<(Rule, u64)> {
    let (base, link) = (registers.frame_pointer(), link(registers));
    let is_from_outside =
        vm.has_code_at(link) && !(vm.interpreter[0] <= link && link < vm.interpreter[1]);
    let saved = stack.read(base.wrapping_add(8)).map(|signed| registers.without_signature(signed));
    if !is_from_outside || saved == Some(link) {
        return None;
    }
    // It is in x19 since JDK 20, and was in x13.
    let fits =
        |sp: &u64| sp.wrapping_sub(registers.sp()) < MAX_LOCALS_BYTES && sp.is_multiple_of(16);
    Some(
        [x::<19>(registers), x::<13>(registers)]
            .into_iter()
            .find(fits)
            .map_or((Rule::NONE, 0), |sp| (AT_ENTRY, sp)),
    )
}

/// For a stub that keeps a frame pointer.
#[inline(always)]
pub fn stub_frame(_: &Registers, _: &mut impl Memory) -> Rule {
    Rule::GUESS
}

/// `name` is the first bytes of the stub's name.
#[inline(always)]
pub fn innermost_stub(
    vm: &Vm,
    name: u32,
    frame_bytes: i32,
    registers: &Registers,
    stack: &mut impl Memory,
    heap: &impl Heap,
) -> Rule {
    let (sp, base, link) = (registers.sp(), registers.frame_pointer(), link(registers));
    let current: u32 = heap.read(registers.code_address);
    let mut word = |slot: u64| registers.without_signature(stack.read(slot).unwrap_or(0));
    let may_have_frame = !(has_no_frame(name) | (current == PUSH_PAIR) | (current == RET));
    let is_near = may_have_frame && base.wrapping_sub(sp) < MAX_STUB_FRAME;
    // After a call of its own, the link register points into the stub.
    let has_caller_in_link =
        vm.has_code_at(link) && link.abs_diff(registers.code_address) > MAX_STUB_FRAME;
    if (current == MOV_FP_SP) | (current == POP_PAIR) {
        whole_frame(16)
    } else if may_have_frame
        && frame_bytes > 0
        && vm.has_code_at(word(return_slot(whole_frame(frame_bytes), sp)))
    {
        whole_frame(frame_bytes)
    } else if is_near && (!has_caller_in_link || word(base.wrapping_add(8)) == link) {
        Rule::GUESS
    } else if vm.has_code_at(link) && (has_caller_in_link || !may_have_frame) {
        AT_ENTRY
    } else {
        Rule::NONE
    }
}

/// Whether the instruction before this address is `bl` or `blr`.
#[inline(always)]
pub fn follows_a_call(address: u64, heap: &impl Heap) -> bool {
    let word: u32 = heap.read(address.wrapping_sub(4));
    (word >> 26 == 0x25) | (word & !0x3e0 == 0xd63f_0000)
}
