//! Where x86-64 Linux keeps a thread's registers.

use aya_ebpf::helpers::bpf_task_pt_regs;
use aya_ebpf::programs::{PerfEventContext, ProbeContext};
use profiler_common::arch::{Registers, register};
use profiler_common::unwind::Stop;

use crate::maps::opaque;
use crate::task::Task;

/// Positions in `struct pt_regs`, in DWARF's order of the registers.
const GENERAL: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
const IP: usize = 16;
const CS: usize = 17;
/// The code segment of a 32-bit process.
const USER32_CS: u16 = 0x23;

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

/// At a uprobe, the address of the probed instruction.
#[inline(always)]
pub fn instruction_pointer(context: &ProbeContext) -> u64 {
    // SAFETY: the context is a `struct pt_regs`.
    opaque(&unsafe { &*context.regs.cast::<PtRegs>() }[IP])
}

/// The registers that a thread had when it last entered the kernel. The verifier must know `task`
/// to be a pointer to one.
#[inline(always)]
pub fn read_user_registers(task: Task, into: &mut Registers) -> Result<(), Stop> {
    // SAFETY: the helper returns the task's `struct pt_regs`.
    let saved = unsafe { &*(bpf_task_pt_regs(task.0 as *mut _) as *const PtRegs) };
    into.code_address = opaque(&saved[IP]);
    into.unwound = 0;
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
    const KERNEL_STACK_BYTES: u64 = 16 << 10;
    // SAFETY: the context starts with a `struct pt_regs`.
    let registers = unsafe { &*context.ctx.cast::<PtRegs>() };
    let sp = opaque(&registers[GENERAL[usize::from(register::SP)]]);
    sp.wrapping_sub(task.kernel_stack()) > KERNEL_STACK_BYTES
}
