//! The kernel's interfaces. BPF, perf events and all unsafe code are in here.

mod bpf;
pub mod btf;
pub mod cgroup;
pub mod checks;
mod clock;
pub mod kallsyms;
pub mod launch;
mod loader;
mod maps;
pub mod memory;
pub mod perf;
pub mod probes;
mod programs;
pub mod sandbox;
pub mod usage;
mod version;
pub mod waits;

pub use bpf::Link;
pub use clock::{Monotonic, since_boot};
pub use loader::{Loader, Role};
pub use maps::{Map, ProcessMap, Sums, TablePages, Targets};
pub use programs::{LoadOptions, MAX_FUNCTIONS, MAX_RULES, MAX_THREADS, Programs, Scope};
