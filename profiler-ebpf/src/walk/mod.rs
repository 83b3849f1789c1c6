//! Walks the current thread's stacks into a record, and sends it.

mod cache;
mod capture;
mod generated;
mod rules;
mod stack_copy;

pub use capture::Scratch;
