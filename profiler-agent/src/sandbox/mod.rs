//! The agent's child processes, and the confinement of those that parse untrusted files.

pub mod child;
mod confine;

pub use confine::{enter, given_path};
