//! Where the kernel keeps a thread's registers. Each architecture is a module that offers the same names.

mod x86_64;

pub use x86_64::{
    instruction_pointer, interrupted_the_kernel, is_in_system_call, probed, read_user_registers,
    stack_pointer, system_call, was_on_interrupt_stack,
};
