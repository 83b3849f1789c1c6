//! The profile model, its formats and its views. No kernel, no root, no async.
//!
//! Internal to the profiler. Nothing here is a stable API.

#![doc(hidden)]

mod coverage;
mod dictionary;
pub mod formats;
mod interned;
mod kind;
mod presentation;
mod sample;
mod selection;
mod source;
mod stack;
mod stall;
pub mod text;
pub mod time;
mod totals;
pub mod views;
mod weight;

#[cfg(test)]
mod examples;

pub use coverage::Coverage;
pub use dictionary::Dictionary;
pub use interned::{Interned, Text};
pub use kind::{ByKind, Extent, Kind, Totalling};
pub use presentation::{Frames, Presentation, Presented, Presenter};
pub use sample::{Block, Branch, Call, Labels, Sample};
pub use selection::{Filter, Selection};
pub use source::{Detail, Sink, Source};
pub use stack::{Frame, FrameKind, Line, Module, Outcome, Stack};
pub use stall::{Cause, Party, Stall, WokenBy};
pub use totals::Totals;
pub use weight::Weight;
