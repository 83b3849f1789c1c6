//! Executable files: their identity, how they are reached, and the process that reads them.

pub mod file_access;
mod handle;
pub mod reach;
mod registry;
mod retries;
pub mod worker;

pub use crate::sandbox::child::Failure;
pub use handle::{Handle, Identity};
pub use reach::Origin;
pub use registry::{Binaries, Binary, BinaryId, Opening};
pub use retries::Retries;
