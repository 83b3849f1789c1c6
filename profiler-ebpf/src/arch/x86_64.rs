//! Where x86-64 Linux keeps a thread's registers.

use aya_ebpf::helpers::bpf_task_pt_regs;
use aya_ebpf::programs::{PerfEventContext, ProbeContext};
use profiler_common::arch::{Registers, register};
use profiler_common::process::Image;
use profiler_common::unwind::Stop;

use crate::block_reader::user_word;
use crate::maps::opaque;
use crate::task::{SystemCall, Task};

/// Positions in `struct pt_regs`, in DWARF's order of the registers.
const GENERAL: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
const CALL_NUMBER: usize = 15;
const IP: usize = 16;
const CS: usize = 17;
/// The code segment of a 32-bit process.
const USER32_CS: u16 = 0x23;

/// The DWARF number of the register that leads to the running coroutine, where a compiler keeps one.
pub const KEPT_BY_COROUTINES: u8 = 14;

const KERNEL_STACK_BYTES: u64 = 16 << 10;

const FUTEX: u64 = 202;
/// select, epoll_wait, pselect6, epoll_pwait and epoll_pwait2.
const EVENT_CALLS: [u64; 5] = [23, 232, 270, 281, 441];
/// wait4 and waitid.
const CHILD_CALLS: [u64; 2] = [61, 247];

type PtRegs = [u64; 21];

#[inline(always)]
pub fn interrupted_the_kernel(context: &PerfEventContext) -> bool {
    // SAFETY: the context starts with a `struct pt_regs`.
    let registers = unsafe { &*context.ctx.cast::<PtRegs>() };
    (opaque(&registers[IP]) as i64) < 0
}

/// A register at a probe, by its DWARF number.
#[inline(always)]
pub fn probed(context: &ProbeContext, number: u8) -> u64 {
    // SAFETY: the context is a `struct pt_regs`.
    opaque(&unsafe { &*context.regs.cast::<PtRegs>() }[GENERAL[usize::from(number)]])
}

#[inline(always)]
pub fn stack_pointer(context: &ProbeContext) -> u64 {
    probed(context, register::SP)
}

/// At a function's entry, its first four arguments.
#[inline(always)]
pub fn arguments(context: &ProbeContext) -> [u64; 4] {
    [probed(context, 5), probed(context, 4), probed(context, 1), probed(context, 2)]
}

/// At a return instruction.
#[inline(always)]
pub fn result(context: &ProbeContext) -> u64 {
    probed(context, 0)
}

/// At a user function's entry or return instruction, where the stack pointer is `sp`.
#[inline(always)]
pub fn return_address(_: &ProbeContext, sp: u64) -> u64 {
    user_word(sp)
}

/// Whether a call that was entered with this stack pointer and return address may still be running.
#[inline(always)]
pub fn may_be_open(sp: u64, return_address: u64) -> bool {
    user_word(sp) == return_address
}

/// At a uprobe, the address of the probed instruction.
#[inline(always)]
pub fn instruction_pointer(context: &ProbeContext) -> u64 {
    // SAFETY: the context is a `struct pt_regs`.
    opaque(&unsafe { &*context.regs.cast::<PtRegs>() }[IP])
}

/// The registers that a thread had when it last entered the kernel. The verifier must know `task`
/// to be a pointer to one.
#[inline(always)]
pub fn read_user_registers(task: Task, _: &Image, into: &mut Registers) -> Result<(), Stop> {
    // SAFETY: the helper returns the task's `struct pt_regs`.
    let saved = unsafe { &*(bpf_task_pt_regs(task.0 as *mut _) as *const PtRegs) };
    into.code_address = opaque(&saved[IP]);
    (into.state, into.signature_bits) = (0, 0);
    for (register, position) in into.general.iter_mut().zip(GENERAL) {
        *register = opaque(&saved[position]);
    }
    // Newer kernels declare `cs` as 16 bits wide, and the verifier holds a load to that.
    let segment = opaque(&bytemuck::cast_ref::<u64, [u16; 4]>(&saved[CS])[0]);
    if segment == USER32_CS { Err(Stop::Unsupported) } else { Ok(()) }
}

/// Interrupt handlers and softirqs run on a stack of the CPU's, and not on the task's own.
#[inline(always)]
pub fn was_on_interrupt_stack(context: &PerfEventContext, task: Task) -> bool {
    // SAFETY: the context starts with a `struct pt_regs`.
    let registers = unsafe { &*context.ctx.cast::<PtRegs>() };
    let sp = opaque(&registers[GENERAL[usize::from(register::SP)]]);
    sp.wrapping_sub(task.kernel_stack()) > KERNEL_STACK_BYTES
}

/// Whether a tracepoint with this context runs in the current thread's own system call. An interrupt
/// that comes in user code stays on the thread's stack, and has no call number.
#[inline(always)]
pub fn is_in_system_call(context: *mut core::ffi::c_void) -> bool {
    let task = Task::current();
    // SAFETY: the helper returns the task's `struct pt_regs`.
    let saved = unsafe { &*(bpf_task_pt_regs(task.0 as *mut _) as *const PtRegs) };
    let on_stack = opaque(&(context as u64).swap_bytes()).swap_bytes();
    !task.is_idle()
        && opaque(&saved[CALL_NUMBER]) as i64 >= 0
        && on_stack.wrapping_sub(task.kernel_stack()) <= KERNEL_STACK_BYTES
}

/// Where the thread last entered the kernel. The verifier must know `task` to be a pointer to one.
#[inline(always)]
pub fn system_call(task: Task) -> SystemCall {
    /// The first and the fourth argument, by their DWARF numbers.
    const ARGUMENTS: [usize; 2] = [5, 10];
    // SAFETY: the helper returns the task's `struct pt_regs`.
    let saved = unsafe { &*(bpf_task_pt_regs(task.0 as *mut _) as *const PtRegs) };
    let number = opaque(&saved[CALL_NUMBER]);
    let argument =
        |index: usize| if number == FUTEX { opaque(&saved[GENERAL[ARGUMENTS[index]]]) } else { 0 };
    SystemCall {
        instruction: opaque(&saved[IP]),
        sp: opaque(&saved[GENERAL[usize::from(register::SP)]]),
        waits_for_events: EVENT_CALLS.iter().fold(false, |found, call| found | (*call == number)),
        waits_for_a_child: CHILD_CALLS.iter().fold(false, |found, call| found | (*call == number)),
        futex: argument(0),
        futex_timeout: argument(1),
    }
}
