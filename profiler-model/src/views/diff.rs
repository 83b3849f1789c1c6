//! What changed between two profiles.

use anyhow::{Result, ensure};

use super::top::{Grouping, Order, Ranking};
use crate::{Extent, Totals, Weight};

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

/// At most one comparison of unchanged work in so many shows any change as real.
const COMPARISONS_PER_FALSE_ALARM: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    /// Nanoseconds: before, scaled, and after.
    pub amounts: [u64; 2],
    /// Whether it is more than sampling alone would give.
    pub is_real: bool,
}

impl Difference {
    /// A count of samples varies by its square root. `deviations` says how many of those may be noise.
    fn new([before, after]: [Weight; 2], scale: f64, deviations: f64) -> Self {
        let sides = [(before, scale), (after, 1.0)]
            .map(|(weight, factor)| (weight.nanos as f64 * factor, weight.count.max(1) as f64));
        let variance: f64 = sides.iter().map(|(amount, count)| amount * amount / count).sum();
        let amounts = sides.map(|(amount, _)| amount.round() as u64);
        let noise = deviations * variance.sqrt();
        Self { amounts, is_real: amounts[0].abs_diff(amounts[1]) as f64 > noise }
    }

    pub fn of_sums(sides: [&Totals; 2], scale: f64) -> Self {
        Self::new(
            sides.map(|side| as_sampled(side.sum(), side)),
            scale,
            noise_deviations(sides[1], 1),
        )
    }

    pub fn size(self) -> u64 {
        self.amounts[0].abs_diff(self.amounts[1])
    }
}

/// The count of blocks is an estimate from far fewer samples, and the noise is that of those.
fn as_sampled(weight: Weight, of: &Totals) -> Weight {
    let interval = Some(of.coverage.period_ns).filter(|_| of.coverage.counts_bytes());
    Weight {
        count: interval.map_or(weight.count, |interval| weight.nanos / interval.max(1)),
        ..weight
    }
}

/// The more rows there are, the further the noisiest of them strays. Waits are measured and not sampled.
fn noise_deviations(totals: &Totals, rows: usize) -> f64 {
    let is_sampled = totals.coverage.counts_bytes()
        || totals.iter().all(|((kind, ..), _)| kind.extent() == Extent::Periodic);
    if is_sampled { (2.0 * (COMPARISONS_PER_FALSE_ALARM * rows as f64).ln()).sqrt() } else { 0.0 }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub name: String,
    pub in_kernel: bool,
    pub own: Difference,
    pub total: Difference,
}

impl Change {
    pub fn by(&self, order: Order) -> Difference {
        if order == Order::Own { self.own } else { self.total }
    }
}

/// The largest change first, in either direction.
pub fn changes(sides: [&Totals; 2], scale: f64, grouping: Grouping, order: Order) -> Vec<Change> {
    let mut by_name = foldhash::HashMap::<_, [[Weight; 2]; 2]>::default();
    for (side, totals) in sides.into_iter().enumerate() {
        for row in Ranking::new(totals, grouping).rows {
            let [own, total] = by_name.entry((row.name, row.in_kernel)).or_default();
            [own[side], total[side]] =
                [row.own, row.total].map(|weight| as_sampled(weight, totals));
        }
    }
    let deviations = noise_deviations(sides[1], by_name.len());
    let mut changes = Vec::from_iter(by_name.into_iter().map(|((name, in_kernel), weights)| {
        let [own, total] = weights.map(|sides| Difference::new(sides, scale, deviations));
        Change { name, in_kernel, own, total }
    }));
    let size = |change: &Change| {
        std::cmp::Reverse((change.by(order).size(), change.own.size() + change.total.size()))
    };
    changes.sort_unstable_by(|a, b| {
        (size(a), &a.name, a.in_kernel).cmp(&(size(b), &b.name, b.in_kernel))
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
            (&*first(Normalization::Time).name, first(Normalization::Time).own.amounts),
            ("g", [10_000, 20_000])
        );
        assert_eq!(first(Normalization::Share).own.amounts, [10_000, 10_000]);
    }

    #[test]
    fn the_same_ratio_is_noise_among_few_samples_and_real_among_many() {
        let before = totals(&[("a", &["main", "few"], 10), ("a", &["main", "many"], 1000)]);
        let after = totals(&[("a", &["main", "few"], 15), ("a", &["main", "many"], 1500)]);
        let rows = changes([&before, &after], 1.0, Grouping::Function, Order::Own);
        let verdicts =
            Vec::from_iter(rows.iter().map(|row| (&*row.name, row.own.is_real, row.total.is_real)));
        assert_eq!(verdicts, [("many", true, true), ("few", false, false), ("main", false, true)]);
    }
}
