//! System calls: BPF, perf events, clocks and cgroups. All unsafe code is here or in the sandbox.

mod bpf;
pub mod btf;
pub mod cgroup;
pub mod checks;
pub mod clock;
pub mod kallsyms;
pub mod launch;
mod loader;
mod maps;
pub mod memory;
pub mod perf;
pub mod probes;
mod programs;
pub mod usage;
mod version;

pub use bpf::{Link, Links, iterate};
pub use clock::{BootTime, Monotonic};
pub use loader::{Loader, Role, Tracepoint, TracepointLink};
pub use maps::{FamilyMap, Map, ProcessMap, Sums, TablePages, Targets};
pub use programs::{LoadOptions, MAX_FUNCTIONS, MAX_RULES, MAX_THREADS, Outputs, Programs, Scope};

/// Raises the limit on open files as far as it goes, and returns it.
pub fn allow_most_open_files() -> nix::Result<u64> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).map(|()| most)
}
