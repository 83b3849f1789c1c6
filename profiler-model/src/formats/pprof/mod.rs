//! pprof: a gzipped protobuf.

mod read;
mod write;

pub use read::read;
pub use write::{write, write_measured};

/// The name of a kind's sample type.
fn type_name(kind: crate::Kind) -> String {
    kind.name().replace('-', "_")
}
