//! HotSpot's frames on x86-64.

use super::{CALLER_SP_SLOT, MAX_STUB_FRAME, has_no_frame, return_slot, whole_frame};
use crate::arch::{Registers, Rule, RuleKind, Slot, register};
use crate::runtimes::Heap;
use crate::runtimes::hotspot::Vm;
use crate::unwind::Memory;

/// Bytes below the frame pointer of an interpreted frame.
pub const BYTECODE_SLOT: u64 = 8 * 8;

/// DWARF numbers. The interpreter has its bytecode pointer in R13, but between two methods the caller's
/// stack pointer or the return address.
const AX: u8 = 0;
const R13: u8 = 13;

const ONLY_RETURN_ADDRESS: Rule = Rule::after_pushing(0);
const PUSHED_FRAME_POINTER: Rule = Rule::after_pushing(8).with_saved_frame_pointer();

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;
const JMP: u8 = 0xe9;
const POP_TO_MEMORY: u8 = 0x8f;
const MOV_RBP_RSP: u32 = 0xec_8b48;
/// `sub rsp, N`, with a byte or with four.
const SUB_RSP: u32 = 0xec_8148;
const SHORT_IMMEDIATE: u32 = 0x200;
/// From `sub rsp` to the end of a prologue, which may hold the collector's barrier.
const MAX_PROLOGUE_TAIL: u64 = 48;

#[inline(always)]
fn three_bytes(address: u64, heap: &impl Heap) -> u32 {
    heap.read::<u32>(address) & 0xff_ffff
}

#[inline(always)]
fn returns_through(number: u8) -> Rule {
    Rule { kind: RuleKind::RETURN_IN_REGISTER, ..Rule::offset(number, 0) }
}

#[inline(always)]
pub fn bytecode_pointer(registers: &Registers) -> u64 {
    registers.general[R13 as usize]
}

/// For a rule that is based on the stack pointer.
#[inline(always)]
pub fn return_address(rule: Rule, registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
    stack.read(return_slot(rule, registers.sp()))
}

/// For a compiled method whose frame is not yet built, or is taken down already. It is built at `complete`.
#[inline(always)]
pub fn partial_frame(address: u64, complete: u64, bytes: i32, heap: &impl Heap) -> Option<Rule> {
    if address < complete {
        return Some(in_prologue(address, complete, bytes, heap));
    }
    // An epilogue is `add rsp; pop rbp`, a poll for a safepoint, and `ret`.
    let code: u64 = heap.read(address.wrapping_sub(1));
    let (before, first, two) = (code as u8, (code >> 8) as u8, (code >> 8) as u16);
    const CMP_RSP: u16 = 0x3b49;
    const LOAD_POLL_PAGE: u16 = 0x8b4d;
    const JA: u16 = 0x870f;
    const TEST_POLL_PAGE_AND_RET: u32 = 0xc302_8541;
    let has_popped = first == RET
        || before == POP_RBP && (first == JMP || two == CMP_RSP || two == LOAD_POLL_PAGE)
        || two == JA && (code >> 56) as u8 == RET
        || (code >> 8) as u32 == TEST_POLL_PAGE_AND_RET;
    match first {
        _ if has_popped => Some(ONLY_RETURN_ADDRESS),
        POP_RBP => Some(PUSHED_FRAME_POINTER),
        // The compilers copy from slot to slot with a push and a pop.
        POP_TO_MEMORY => Some(whole_frame(bytes.wrapping_add(8))),
        _ => None,
    }
}

/// A prologue is `push rbp; [mov rbp, rsp]; sub rsp`, or else `sub rsp; mov [rsp + N], rbp`.
#[inline(always)]
fn in_prologue(address: u64, complete: u64, bytes: i32, heap: &impl Heap) -> Rule {
    let is_sub = |at: &u64| three_bytes(*at, heap) & !SHORT_IMMEDIATE == SUB_RSP;
    let Some(sub) = (4..MAX_PROLOGUE_TAIL).map(|back| complete.wrapping_sub(back)).find(is_sub)
    else {
        // The wrapper of a native method may have no more than `push rbp; mov rbp, rsp`.
        return ONLY_RETURN_ADDRESS;
    };
    if address > sub {
        // RBP may not be saved yet. If it is, it has not been changed, unless it is a frame pointer.
        let has_frame_pointer = three_bytes(sub.wrapping_sub(3), heap) == MOV_RBP_RSP;
        return if has_frame_pointer {
            whole_frame(bytes)
        } else {
            Rule::offset(register::SP, bytes)
        };
    }
    let moves = three_bytes(sub.wrapping_sub(3), heap) == MOV_RBP_RSP;
    let push = sub.wrapping_sub(if moves { 4 } else { 1 });
    if address > push && heap.read::<u8>(push) == PUSH_RBP {
        PUSHED_FRAME_POINTER
    } else {
        ONLY_RETURN_ADDRESS
    }
}

/// For the innermost frame, if the interpreter is entering or leaving a method. Returns the rule, and
/// the caller's stack pointer.
#[inline(always)]
pub fn between_methods(
    vm: &Vm,
    registers: &Registers,
    stack: &mut impl Memory,
) -> Option<(Rule, u64)> {
    let (sp, base, r13) = (registers.sp(), registers.frame_pointer(), bytecode_pointer(registers));
    let below_base = base.wrapping_sub(sp);
    if below_base < BYTECODE_SLOT
        && stack.read(base.wrapping_add(8)).is_some_and(|caller| vm.has_code_at(caller))
    {
        let is_pushed = below_base >= CALLER_SP_SLOT;
        let caller_sp =
            if is_pushed { stack.read(base.wrapping_sub(CALLER_SP_SLOT))? } else { r13 };
        return Some((Rule::FRAME_POINTER, caller_sp));
    }
    if vm.has_code_at(r13) {
        return Some((returns_through(R13), registers.general[register::BX as usize]));
    }
    (r13.wrapping_sub(sp) < u64::from(u16::MAX) * 8).then_some(())?;
    let rule = if stack.read(sp).is_some_and(|caller| vm.has_code_at(caller)) {
        ONLY_RETURN_ADDRESS
    } else if vm.has_code_at(registers.general[AX as usize]) {
        returns_through(AX)
    } else {
        Rule::NONE
    };
    Some((rule, r13))
}

/// For a stub that keeps a frame pointer. The barrier at a method's entry pushes -1 before that.
#[inline(always)]
pub fn stub_frame(registers: &Registers, stack: &mut impl Memory) -> Rule {
    const BELOW_MARK: Rule = Rule { bp: Slot::AT_FRAME_POINTER, ..Rule::offset(register::BP, 24) };
    let above = stack.read(registers.frame_pointer().wrapping_add(8));
    if above == Some(u64::MAX) { BELOW_MARK } else { Rule::GUESS }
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
    let (sp, base, code) =
        (registers.sp(), registers.frame_pointer(), three_bytes(registers.code_address, heap));
    let mut returns_at = |slot: u64| stack.read(slot).is_some_and(|caller| vm.has_code_at(caller));
    let may_have_frame = !(has_no_frame(name) | (code as u8 == PUSH_RBP) | (code as u8 == RET));
    if code == MOV_RBP_RSP {
        PUSHED_FRAME_POINTER
    } else if may_have_frame
        && frame_bytes > 0
        && returns_at(return_slot(whole_frame(frame_bytes), sp))
    {
        whole_frame(frame_bytes)
    } else if may_have_frame
        && base.wrapping_sub(sp) < MAX_STUB_FRAME
        && returns_at(base.wrapping_add(8))
    {
        Rule::FRAME_POINTER
    } else if returns_at(sp) {
        ONLY_RETURN_ADDRESS
    } else if may_have_frame && base.wrapping_sub(sp) < MAX_STUB_FRAME {
        // The virtual machine's own code has called it, or it is the barrier.
        stub_frame(registers, stack)
    } else {
        Rule::NONE
    }
}

/// Whether the instruction before this address can be a call: direct, through a register, or through memory.
#[inline(always)]
pub fn follows_a_call(address: u64, heap: &impl Heap) -> bool {
    let [six, five, _, _, two, one]: [u8; 6] = heap.read(address.wrapping_sub(6));
    (five == 0xe8) | (two == 0xff && one & 0xf8 == 0xd0) | (six == 0xff && five & 0x38 == 0x10)
}
