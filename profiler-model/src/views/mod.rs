//! Summaries of a profile, for people.

pub mod branches;
pub mod diff;
mod grouping;
pub mod heatmap;
pub mod listing;
mod paths;
pub mod relatives;
pub mod resident;
pub mod site;
pub mod sites;
pub mod stalls;
pub mod timeline;
pub mod top;
pub mod tree;
