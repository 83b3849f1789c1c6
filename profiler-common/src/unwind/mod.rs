//! One step of a stack walk. The same code runs in BPF and in the agent.

pub(crate) mod interface;
pub mod table;

pub use interface::{Memory, Stop};

pub use crate::arch::{Registers, Rule, step};
