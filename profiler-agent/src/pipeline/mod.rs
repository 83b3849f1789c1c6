//! Joins the stages. One thread drains the rings, one walks stacks, and one names them.

mod collector;
mod drain;
mod name;
mod queue;
mod scope_filter;
mod statistics;
mod walk;

pub use collector::{Collector, MAX_FREQUENCY_HZ, Options, UnwindMode};
pub use statistics::{Shared, Statistics};
