//! What differs between architectures. Each is a folder.
//!
//! Reading a file takes only an [`Architecture`], so a recording of either can be read on both. Probes and
//! system calls are of this machine, and each folder offers the names that are taken from `native` below.

pub mod aarch64;
mod flow;
mod probe_sites;
pub mod stub_names;
pub mod x86_64;

use std::collections::BTreeSet;
use std::ops::Range;

#[cfg(target_arch = "aarch64")]
use aarch64 as native;
use anyhow::Result;
pub use flow::{Flow, Step};
pub use native::{
    ARCHITECTURE as NATIVE, LIBRARY_DIRECTORIES, SECCOMP, SYSTEM_CALL_PREFIX,
    THREAD_LOCAL_RELOCATION, THREAD_POINTER_MEMBER, call_sites, hot_functions, returns, seccomp,
    steps,
};
use object::Object;
pub use probe_sites::{CallSites, Exits, HotSites};
use profiler_common::unwind::{Registers, Rule};
#[cfg(target_arch = "x86_64")]
use x86_64 as native;

use crate::elf::eh_frame::EhFrames;
use crate::elf::{Elf, Placed};

/// Each rule holds from its address to that of the next.
pub type Rows = Vec<(u64, Rule)>;

/// The slot of the GOT through which each stub jumps, and the stub's addresses.
pub type StubSlots = Vec<(u64, Range<u64>)>;

pub struct Architecture {
    /// As `uname` and perf spell it.
    pub name: &'static str,
    pub elf: object::Architecture,
    /// Appends the rules of `.eh_frame`, and returns the address ranges that these cover.
    pub translate: fn(&EhFrames, &mut Rows) -> Result<Vec<Range<u64>>>,
    /// Appends rules for code that has no `.eh_frame`. It is given the addresses of known functions, and the
    /// one at which a process starts.
    pub infer: fn(Placed, &BTreeSet<u64>, Option<u64>, &mut Rows),
    /// The same for a section of the PLT.
    pub stub_rules: fn(Placed, &mut Rows),
    /// Takes a section of the PLT and its name.
    pub stub_slots: fn(Placed, &str) -> StubSlots,
    /// Where a function leads that does nothing but jump.
    pub only_jump: fn(Placed) -> Option<u64>,
    /// Whether perf records this set of registers here. That tells the architecture of a file that does not say.
    pub has_perf_registers: fn(u64) -> bool,
    /// Takes a register by its position in perf's order.
    pub set_perf_register: fn(&mut Registers, usize, u64),
}

pub const ALL: [&Architecture; 2] = [&x86_64::ARCHITECTURE, &aarch64::ARCHITECTURE];

pub fn of_file(elf: &Elf) -> Option<&'static Architecture> {
    ALL.into_iter().find(|known| known.elf == elf.architecture())
}
