//! pprof: a gzipped protobuf.

mod fields;
mod read;
mod write;

pub use read::read;
pub use write::{write, write_measured};

/// The comment that stands for [`crate::Coverage::is_whole_run`].
const WHOLE_RUN: &str = "a command that ran to its end";

/// The comment of a recording of memory, which tells it from Go's own heap profiles.
const MEMORY: &str = "memory recorded by profctl";
/// Such a recording has the sample types of those, in their order: a count and a size for each kind.
const MEMORY_TYPES: [(crate::Kind, [&str; 2]); 2] = [
    (crate::Kind::Allocations, ["alloc_objects", "alloc_space"]),
    (crate::Kind::Memory, ["inuse_objects", "inuse_space"]),
];

/// The name of a kind's sample type.
fn type_name(kind: crate::Kind) -> String {
    kind.name().replace('-', "_")
}
