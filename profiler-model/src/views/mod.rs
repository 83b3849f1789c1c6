//! Summaries of a profile, for people.

pub mod branches;
pub mod diff;
pub mod heatmap;
mod paths;
pub mod relatives;
pub mod top;
pub mod tree;
