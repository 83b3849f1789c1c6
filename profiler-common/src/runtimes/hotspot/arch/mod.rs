//! How HotSpot builds its frames on each architecture.

mod x86_64;

pub use x86_64::*;
