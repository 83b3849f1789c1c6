//! Where the kernel keeps a thread's registers. Each architecture is a module that offers the same names.

mod x86_64;

pub use x86_64::{
    arguments, instruction_pointer, interrupted_the_kernel, is_in_system_call, may_be_open, probed,
    read_user_registers, result, return_address, stack_pointer, system_call,
    was_on_interrupt_stack,
};
