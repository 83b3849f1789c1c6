//! Where arm64 Linux keeps a thread's registers. `x86_64.rs` documents each function.

use aya_ebpf::helpers::bpf_task_pt_regs;
use aya_ebpf::programs::{PerfEventContext, ProbeContext};
use profiler_common::arch::Registers;
use profiler_common::arch::aarch64::KEPT;
use profiler_common::calls::log2;
use profiler_common::process::Image;
use profiler_common::unwind::Stop;

use crate::maps::opaque;
use crate::task::{SystemCall, Task};

/// Positions in `struct pt_regs`. It starts with the registers in the order of their DWARF numbers.
const LINK: u8 = 30;
const SP: u8 = 31;
const PC: usize = 32;
const STATUS: usize = 33;
const FIRST_ARGUMENT: usize = 34;
const CALL_NUMBER: usize = 35;
/// This bit of the status is set in a 32-bit process.
const MODE_32_BIT: u64 = 0x10;

pub const KEPT_BY_COROUTINES: u8 = 28;

const FUTEX: i32 = 98;
/// epoll_pwait, pselect6 and epoll_pwait2.
const EVENT_CALLS: [i32; 3] = [22, 72, 441];
/// waitid and wait4.
const CHILD_CALLS: [i32; 2] = [95, 260];

type PtRegs = [u64; 36];

#[inline(always)]
fn saved(task: Task) -> &'static PtRegs {
    // SAFETY: the helper returns the task's `struct pt_regs`.
    unsafe { &*(bpf_task_pt_regs(task.0 as *mut _) as *const PtRegs) }
}

#[inline(always)]
fn of_context(context: *const core::ffi::c_void, position: usize) -> u64 {
    // SAFETY: the context starts with the registers.
    opaque(&unsafe { &*context.cast::<PtRegs>() }[position])
}

/// It has 32 bits, and the verifier holds a load to that. It is negative outside a system call.
#[inline(always)]
fn call_number(saved: &PtRegs) -> i32 {
    opaque(&bytemuck::cast_ref::<u64, [i32; 2]>(&saved[CALL_NUMBER])[0])
}

/// The stack's size depends on that of a page, and the saved registers are at its top.
#[inline(always)]
fn is_on_own_stack(task: Task, address: u64) -> bool {
    let (bottom, top) = (task.kernel_stack(), Task(saved(task).as_ptr() as u64).address());
    address.wrapping_sub(bottom) <= top.wrapping_sub(bottom)
}

#[inline(always)]
pub fn interrupted_the_kernel(context: &PerfEventContext) -> bool {
    (of_context(context.ctx.cast(), PC) as i64) < 0
}

#[inline(always)]
pub fn probed(context: &ProbeContext, number: u8) -> u64 {
    of_context(context.regs.cast(), number.into())
}

#[inline(always)]
pub fn stack_pointer(context: &ProbeContext) -> u64 {
    probed(context, SP)
}

#[inline(always)]
pub fn arguments(context: &ProbeContext) -> [u64; 4] {
    [probed(context, 0), probed(context, 1), probed(context, 2), probed(context, 3)]
}

#[inline(always)]
pub fn result(context: &ProbeContext) -> u64 {
    probed(context, 0)
}

/// It is not signed yet at the first instruction, and no longer at a plain `ret`.
#[inline(always)]
pub fn return_address(context: &ProbeContext, _: u64) -> u64 {
    probed(context, LINK)
}

/// A call leaves nothing on the stack that would tell.
#[inline(always)]
pub fn may_be_open(_: u64, _: u64) -> bool {
    true
}

#[inline(always)]
pub fn instruction_pointer(context: &ProbeContext) -> u64 {
    of_context(context.regs.cast(), PC)
}

#[inline(always)]
pub fn read_user_registers(task: Task, image: &Image, into: &mut Registers) -> Result<(), Stop> {
    let saved = saved(task);
    into.code_address = opaque(&saved[PC]);
    // The first stack is at the top of the address space, whose size the kernel's build chooses.
    (into.state, into.signature_bits) = (0, 63 - log2(image.start_stack) as u32);
    for (register, number) in into.general.iter_mut().zip(KEPT) {
        *register = opaque(&saved[usize::from(number)]);
    }
    if opaque(&saved[STATUS]) & MODE_32_BIT != 0 { Err(Stop::Unsupported) } else { Ok(()) }
}

#[inline(always)]
pub fn was_on_interrupt_stack(context: &PerfEventContext, task: Task) -> bool {
    !is_on_own_stack(task, of_context(context.ctx.cast(), SP.into()))
}

#[inline(always)]
pub fn is_in_system_call(context: *mut core::ffi::c_void) -> bool {
    let task = Task::current();
    !task.is_idle()
        && call_number(saved(task)) >= 0
        && is_on_own_stack(task, Task(context as u64).address())
}

#[inline(always)]
pub fn system_call(task: Task) -> SystemCall {
    let saved = saved(task);
    let number = call_number(saved);
    let argument = |position: usize| if number == FUTEX { opaque(&saved[position]) } else { 0 };
    SystemCall {
        instruction: opaque(&saved[PC]),
        sp: opaque(&saved[usize::from(SP)]),
        waits_for_events: EVENT_CALLS.iter().fold(false, |found, call| found | (*call == number)),
        waits_for_a_child: CHILD_CALLS.iter().fold(false, |found, call| found | (*call == number)),
        futex: argument(FIRST_ARGUMENT),
        futex_timeout: argument(3),
    }
}
