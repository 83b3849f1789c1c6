//! pprof: a gzipped protobuf.

mod fields;
mod read;
mod write;

pub use read::read;
pub use write::{write, write_measured};

/// The comment that stands for [`crate::Coverage::is_whole_run`].
const WHOLE_RUN: &str = "a command that ran to its end";

/// The name of a kind's sample type.
fn type_name(kind: crate::Kind) -> String {
    kind.name().replace('-', "_")
}
