//! Unwind tables, the part of a walk that the kernel left, and what is published for the next one.

mod compile;
mod eh_frame;
mod infer;
mod publish;
mod table;
mod tables;
mod walk;

pub use compile::Compiler;
pub use publish::{MAX_PUBLISHED_PROCESSES, PAGE_BYTES, Publisher};
pub use walk::Unwinder;
