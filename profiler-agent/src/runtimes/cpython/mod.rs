//! CPython 3.9 to 3.14. BPF collects a thread's frames, and their names are read from the process.

mod binary;
mod code;
mod lines;
mod versions;
mod weave;

pub use binary::Build;
pub use weave::Python;
