//! The instructions of a function on which probes can go.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// How many other pieces of code the search for returns may follow jumps into.
pub(super) const MAX_PIECES: usize = 16;
pub(super) const MAX_RETURNS: usize = 128;
pub(super) const TOO_MANY_RETURNS: &str = "it has more than 128 return instructions";
/// For one function. Its calls from further places are not timed.
pub(super) const MAX_CALL_PROBES: usize = 128;
/// The search for the returns of a hot function gives up after so many.
pub(super) const MAX_INSTRUCTIONS: usize = 50_000;

/// How a function can end.
#[derive(Debug, PartialEq, Eq)]
pub struct Exits {
    /// Its `ret` instructions, with those of its cold part and of the functions that it ends by jumping to.
    pub returns: Vec<u64>,
    /// It can also jump to code whose returns are not among those, as through the PLT.
    pub jumps_away: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSites {
    /// The instructions that follow the calls.
    pub after: BTreeSet<u64>,
    /// Jumps that reach one of those without making the call.
    pub around: BTreeSet<u64>,
}

impl CallSites {
    pub fn probes(&self) -> usize {
        self.after.len() + self.around.len()
    }
}

/// Of a function that is called very often, and whose size may be unknown.
pub struct HotSites {
    pub entry: u64,
    pub returns: Vec<u64>,
    /// The jumps with no condition to code that was not followed.
    pub jumps_away: Vec<u64>,
}
