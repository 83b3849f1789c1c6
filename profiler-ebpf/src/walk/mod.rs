//! Walks the current thread's stacks into a record, and sends it.

mod capture;
mod rules;
mod stack_copy;

pub use capture::Scratch;
