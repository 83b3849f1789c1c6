//! Where in a process a frame is.

use crate::binaries::BinaryId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Kernel {
        address: u64,
    },
    File {
        binary: BinaryId,
        offset: u64,
    },
    /// In code that was made at run time, or in no known mapping.
    Anonymous {
        address: u64,
    },
    /// By its place among the frames that runtimes have named in this batch.
    Named {
        index: u32,
    },
}
