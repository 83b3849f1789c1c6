//! The kernel's interfaces. All raw system calls and all unsafe code are in here.

mod btf;
pub mod cgroup;
pub mod checks;
mod clock;
pub mod launch;
mod maps;
pub mod memory;
pub mod perf;
mod programs;
pub mod sandbox;
mod version;

pub use clock::Monotonic;
pub use maps::{Counts, ProcessMap, TablePages, Targets};
pub use programs::{LoadOptions, Programs, Scope};
