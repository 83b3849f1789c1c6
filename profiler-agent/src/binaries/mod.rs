//! Executable files: their identity, how they are reached, and the process that reads them.

mod child;
pub mod eh_frame;
pub mod elf;
pub mod file_access;
mod handle;
pub mod reach;
mod registry;
mod retries;
pub mod worker;

pub use child::Failure;
pub use handle::{Handle, Identity};
pub use reach::Origin;
pub use registry::{Binaries, Binary, BinaryId, Opening};
pub use retries::Retries;

/// The name in source form, as blazesym gives it for a frame. It runs only in a worker.
pub fn demangle(symbol: &str) -> std::borrow::Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}").into();
    }
    // The C++ scheme would also read a name like `f` as a type.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle().ok()).map_or(symbol.into(), Into::into)
}
