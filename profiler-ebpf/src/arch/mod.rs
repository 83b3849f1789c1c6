//! Where the kernel keeps a thread's registers. Each architecture is a module that offers the same names.

mod x86_64;

pub use x86_64::{
    instruction_pointer, interrupted_the_kernel, probed, read_user_registers, stack_pointer,
    was_on_interrupt_stack,
};
