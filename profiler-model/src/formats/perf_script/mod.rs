//! The text that `perf script` prints: a line about each sample, and then its frames, leaf first.

mod fields;
mod read;
mod write;

pub use fields::could_hold;
pub use read::read;
pub use write::write;
