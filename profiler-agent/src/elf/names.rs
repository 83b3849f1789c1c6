//! Symbol names as people write them.

/// The name in source form, as blazesym gives it for a frame. It runs only in a worker.
pub fn demangle(symbol: &str) -> std::borrow::Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}").into();
    }
    // The C++ scheme would also read a name like `f` as a type.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle().ok()).map_or(symbol.into(), Into::into)
}
