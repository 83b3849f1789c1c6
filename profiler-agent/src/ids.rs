//! Numbers that are easy to mix up, each as a type of its own. The clocks are in [`crate::sys`].

use std::fmt;
use std::ops::{Add, Sub};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// A process, as the agent's PID namespace numbers it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
pub struct Pid(pub u32);

/// A thread, as the agent's PID namespace numbers it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tid(pub u32);

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// It may have exited while the process goes on.
    pub fn first_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// An address in the memory of one process, or of the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RuntimeAddress(pub u64);

/// A position in a file. It is the same in every process that maps the file.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct FileOffset(pub u64);

/// The distance in bytes.
impl Sub for RuntimeAddress {
    type Output = u64;

    fn sub(self, lower: Self) -> u64 {
        self.0 - lower.0
    }
}

/// A process chooses the offsets of its mappings, so the sum may wrap.
impl Add<u64> for FileOffset {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// Makes a range of addresses from its start and its end.
pub fn address_range(start: u64, end: u64) -> std::ops::Range<RuntimeAddress> {
    RuntimeAddress(start)..RuntimeAddress(end)
}
