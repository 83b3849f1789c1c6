//! Summaries of a profile, for people.

pub mod top;
