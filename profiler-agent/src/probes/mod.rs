//! Finds the functions that a user names, and attaches to them.

mod attach;
mod call_sites;
mod finder;
mod kernel_functions;
mod locate;
mod pattern;
mod plan;
mod returns;
mod tracer;

pub use finder::Finder;
pub use plan::{Backend, Function, Mode, Plan, Rule, Tracing, kernel_backends};
pub use profiler_common::calls::Histogram;
pub use tracer::{CallTotals, RuleState, Tracer};
