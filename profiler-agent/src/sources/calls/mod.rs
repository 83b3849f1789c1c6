//! Finds the functions that a user names, and attaches to them.

mod attach;
mod finder;
mod kernel_functions;
mod locate;
mod pattern;
mod plan;
mod shape;
mod tracer;

pub use finder::Finder;
pub use plan::{Backend, Function, Mode, Plan, Rule, Tracing, kernel_backends};
pub use profiler_common::calls::Histogram;
pub(super) use shape::Shaper;
pub use tracer::{CallTotals, RuleState, Tracer};
