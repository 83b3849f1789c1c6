//! Go: names, lines, inlined frames and unwind rules from the table that its own runtime uses.
//! Stripping cannot remove it. All of this runs in a worker.

mod locate;
mod pclntab;
mod rules;

pub use locate::{Places, limit, locate};
pub use pclntab::Table;
pub use rules::unwind_rows;
