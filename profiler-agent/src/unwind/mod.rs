//! Unwind tables, and the part of a walk that the kernel has left to the agent.

mod compile;
mod copied;
mod generated;
mod table;
mod tables;
mod walk;

pub use compile::{Compiled, Compiler};
pub use generated::GeneratedCode;
pub use table::UnwindTable;
pub use tables::TableCache;
pub use walk::{Needs, Unwinder, kernel_mapping};
