//! Where in a process a frame is.

use crate::binaries::BinaryId;
use crate::ids::{FileOffset, RuntimeAddress};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Kernel {
        address: RuntimeAddress,
    },
    File {
        binary: BinaryId,
        offset: FileOffset,
    },
    /// In code that was made at run time, or in no known mapping.
    Anonymous {
        address: RuntimeAddress,
    },
    /// By its place among the frames that runtimes have named in this batch.
    Named {
        index: u32,
    },
}
