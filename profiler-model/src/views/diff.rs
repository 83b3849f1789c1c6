//! What changed between two profiles.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::top::{Grouping, Order, rows};
use crate::Totals;

/// How the earlier profile is scaled to be comparable with the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Normalization {
    /// To the same covered time, so that "everything got twice as slow" shows.
    Time,
    /// To the same total.
    Share,
    None,
}

impl Normalization {
    pub const ALL: [Self; 3] = [Self::Time, Self::Share, Self::None];

    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Share => "share",
            Self::None => "none",
        }
    }

    /// What `before`'s weights are multiplied by.
    pub fn scale(self, before: &Totals, after: &Totals) -> Result<f64> {
        let [before, after] = [before, after].map(|totals| match self {
            Self::Time => totals.coverage.covered_ns,
            Self::Share => totals.sum().nanos,
            Self::None => 1,
        });
        ensure!(
            before > 0 && after > 0,
            "one side has no {} to scale by; pass --normalize none",
            self.name()
        );
        Ok(after as f64 / before as f64)
    }
}

/// Nanoseconds: before, scaled, and after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub name: String,
    pub in_kernel: bool,
    pub own: [u64; 2],
    pub total: [u64; 2],
}

/// The largest change first, in either direction.
pub fn changes(sides: [&Totals; 2], scale: f64, grouping: Grouping, order: Order) -> Vec<Change> {
    let mut by_name = BTreeMap::<_, [[u64; 2]; 2]>::new();
    for (side, factor) in [scale, 1.0].into_iter().enumerate() {
        for row in rows(sides[side], grouping, order) {
            let [own, total] = by_name.entry((row.name, row.in_kernel)).or_default();
            [own[side], total[side]] =
                [row.own, row.total].map(|weight| (weight.nanos as f64 * factor).round() as u64);
        }
    }
    let mut changes =
        Vec::from_iter(by_name.into_iter().map(|((name, in_kernel), [own, total])| Change {
            name,
            in_kernel,
            own,
            total,
        }));
    changes.sort_by_key(|change| {
        let [own, total] = [change.own, change.total].map(|[before, after]| before.abs_diff(after));
        std::cmp::Reverse(if order == Order::Own { (own, total) } else { (total, own) })
    });
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    #[test]
    fn a_uniform_slowdown_shows_by_time_and_not_by_share() {
        let (mut before, after) = (
            totals(&[("a", &["f"], 10), ("a", &["g"], 20)]),
            totals(&[("a", &["f"], 10), ("a", &["g"], 20)]),
        );
        before.coverage.covered_ns *= 2;
        let first = |how: Normalization| {
            changes(
                [&before, &after],
                how.scale(&before, &after).unwrap(),
                Grouping::Function,
                Order::Own,
            )
            .remove(0)
        };
        assert_eq!(
            (&*first(Normalization::Time).name, first(Normalization::Time).own),
            ("g", [10_000, 20_000])
        );
        assert_eq!(first(Normalization::Share).own, [10_000, 10_000]);
    }
}
