//! What differs between architectures: how unwind rules follow from DWARF and from instructions,
//! where probes can go, and a few facts about the kernel's interfaces.
//!
//! Each architecture is a folder that offers the names below.

mod x86_64;

pub use x86_64::{
    ELF, LIBRARY_DIRECTORIES, MODULE_RELOCATION, NAME, SECCOMP, THREAD_POINTER_MEMBER, call_sites,
    conditional_jump_targets, dwarf_rules, hot_functions, infer, jump_targets, perf_registers,
    returns, set_call_result, stub_names, stub_rules, trapped_call,
};
