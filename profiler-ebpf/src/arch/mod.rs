//! Where the kernel keeps a thread's registers. Each architecture is a module that offers the same names.

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::{
    KEPT_BY_COROUTINES, arguments, instruction_pointer, interrupted_the_kernel, is_in_system_call,
    may_be_open, probed, read_user_registers, result, return_address, stack_pointer, system_call,
    was_on_interrupt_stack,
};
