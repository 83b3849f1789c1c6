//! Memory profiles: probes on a process's allocators, and what is still in use at the end.

mod finder;
mod ledger;
mod probes;

pub use finder::Finder;
pub use ledger::Ledger;
pub use probes::{Probes, SharedProbes};

pub const MAX_SAMPLE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocationOptions {
    /// One allocation is chosen in so many bytes, on average.
    pub sample_bytes: u64,
    /// So many chosen blocks can be in use at once.
    pub max_live_blocks: u32,
}
