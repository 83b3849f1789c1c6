//! One function in detail: its time by source line, and its callers and callees.

use std::collections::{BTreeMap, BTreeSet};

use super::relatives::callers_and_callees;
use super::top::{Grouping, Row};
use crate::{FrameKind, Text, Totals, Weight};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub own: Weight,
    /// With the callees. Recursion counts once.
    pub total: Weight,
}

#[derive(Default)]
pub struct Listing {
    pub times: Times,
    /// By file and line. What is unknown is empty or 0.
    pub lines: BTreeMap<(Text, u32), Times>,
    pub callers: Vec<Row>,
    pub callees: Vec<Row>,
    /// The processes that have run it, as far as the samples tell.
    pub pids: BTreeSet<u32>,
}

impl Listing {
    pub fn new(totals: &Totals, function: &Row) -> Self {
        let [callers, callees] = callers_and_callees(totals, Grouping::Function, function);
        let mut listing = Self { callers, callees, ..Self::default() };
        for ((_, labels, stack), weight) in totals.iter() {
            let mut places = BTreeSet::new();
            for (depth, frame) in stack.frames.iter().enumerate() {
                let is_of_its_side = (frame.kind == FrameKind::Kernel) == function.in_kernel;
                for (inlined, _) in frame
                    .names()
                    .enumerate()
                    .filter(|(_, name)| is_of_its_side && *name == function.name)
                {
                    let place = frame
                        .lines
                        .get(inlined)
                        .map(|line| (line.file.clone(), line.line))
                        .unwrap_or_default();
                    if (depth, inlined) == (0, 0) {
                        listing.times.own += weight;
                        listing.lines.entry(place.clone()).or_default().own += weight;
                    }
                    places.insert(place);
                }
            }
            if !places.is_empty() {
                listing.times.total += weight;
                listing.pids.extend(Some(labels.pid).filter(|pid| *pid != 0));
            }
            places
                .into_iter()
                .for_each(|place| listing.lines.entry(place).or_default().total += weight);
        }
        listing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    #[test]
    fn recursion_counts_once_and_a_namesake_in_the_kernel_not_at_all() {
        let totals = totals(&[("a", &["f", "f"], 3), ("a", &["f", "g"], 2), ("a", &["f_[k]"], 7)]);
        let listing = Listing::new(&totals, &Row { name: "f".into(), ..Row::default() });
        assert_eq!([listing.times.own.count, listing.times.total.count], [3, 5]);
        assert_eq!(Vec::from_iter(listing.lines.into_values()), [listing.times]);
    }
}
