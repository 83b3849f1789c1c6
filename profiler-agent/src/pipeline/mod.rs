//! Joins the stages. One thread drains the rings, one walks stacks, and one names them.

mod collector;
mod counts;
mod drain;
mod name;
mod novelty;
mod options;
mod pace;
mod queue;
mod replay;
mod scope_filter;
mod statistics;
mod user_stacks;
mod walk;

pub use collector::{Collector, Prepared};
pub use options::{MAX_FREQUENCY_HZ, Options, UnwindMode};
pub use replay::Replay;
pub use scope_filter::check_pids;
pub use statistics::{LOSS_REASONS, SKIPPED_PROBE, SharedStatistics, Statistics, TABLE_FULL};
