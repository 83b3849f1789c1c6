//! The profile model, its formats and its views. No kernel, no root, no async.
//!
//! Internal to the profiler. Nothing here is a stable API.

#![doc(hidden)]

mod dictionary;
pub mod formats;
mod sample;
mod selection;
mod source;
mod stack;
pub mod text;
pub mod time;
mod totals;
pub mod views;

#[cfg(test)]
mod examples;

pub use dictionary::{Dictionary, Interned, Text};
pub use sample::{Block, Branch, Call, Coverage, Kind, Labels, Sample, Weight};
pub use selection::{Filter, Selection};
pub use source::{Detail, Sink, Source};
pub use stack::{Frame, FrameKind, Line, Module, Outcome, Stack};
pub use totals::Totals;
