//! How much time each of some series takes, in equal slices of a range.

use std::hash::Hash;
use std::ops::Range;

use crate::time::UnixNanos;
use crate::{Coverage, Extent, Sample};

pub struct Timeline<K> {
    pub start: UnixNanos,
    pub slice_ns: u64,
    /// For each slice, the nanoseconds for which there is data.
    pub covered: Vec<u64>,
    /// Most series are short-lived processes, so each holds only the slices in which it has time.
    series: foldhash::HashMap<K, Vec<(u32, u64)>>,
}

/// The slices that the range overlaps, each with the length of that part.
fn parts(
    start: UnixNanos,
    slice_ns: u64,
    count: usize,
    range: &Range<UnixNanos>,
) -> impl Iterator<Item = (usize, u64)> {
    let (from, until) = (range.start.since(start), range.end.since(start));
    let slices = from / slice_ns..until.div_ceil(slice_ns).min(count as u64);
    slices.map(move |slice| {
        (slice as usize, until.min((slice + 1) * slice_ns) - from.max(slice * slice_ns))
    })
}

impl<K: Hash + Eq> Timeline<K> {
    pub fn new(range: &Range<UnixNanos>, slice_ns: u64) -> Self {
        let covered = vec![0; range.end.since(range.start).div_ceil(slice_ns) as usize];
        Self { start: range.start, slice_ns, covered, series: Default::default() }
    }

    pub fn cover(&mut self, coverage: &Coverage) {
        let Some(range) = &coverage.range else { return };
        let share = coverage.covered_ns as f64 / range.end.since(range.start).max(1) as f64;
        for (slice, length) in parts(self.start, self.slice_ns, self.covered.len(), range) {
            self.covered[slice] += (length as f64 * share) as u64;
        }
    }

    /// A wait is spread over its length, and a total over the time of its block.
    pub fn add(&mut self, key: K, sample: &Sample, block: &Coverage) {
        let range = match sample.time {
            Some(_) if sample.kind.extent() == Extent::Interval => sample.interval(),
            Some(time) => Some(time..time.plus(1)),
            None => block.range.clone(),
        };
        let Some(range) = range.filter(|range| !range.is_empty()) else { return };
        self.add_rate(
            key,
            &range,
            sample.weight.nanos as f64 / range.end.since(range.start) as f64,
        );
    }

    /// Adds so much for each nanosecond of the range.
    pub fn add_rate(&mut self, key: K, range: &Range<UnixNanos>, rate: f64) {
        let series = self.series.entry(key).or_default();
        for (slice, length) in parts(self.start, self.slice_ns, self.covered.len(), range) {
            let nanos = (length as f64 * rate).round() as u64;
            match series.last_mut().filter(|(last, _)| *last == slice as u32) {
                Some((_, sum)) => *sum = sum.saturating_add(nanos),
                None => series.push((slice as u32, nanos)),
            }
        }
    }

    /// The largest series, and then `None` for the sum of any others.
    pub fn largest(self, most: usize) -> Vec<(Option<K>, Vec<u64>)> {
        let mut all = Vec::from_iter(self.series);
        all.sort_by_cached_key(|(_, parts)| {
            std::cmp::Reverse(parts.iter().fold(0u64, |sum, part| sum.saturating_add(part.1)))
        });
        let mut kept = Vec::new();
        for (rank, (key, parts)) in all.into_iter().enumerate() {
            if rank <= most {
                kept.push(((rank < most).then_some(key), vec![0u64; self.covered.len()]));
            }
            let values = &mut kept[rank.min(most)].1;
            parts.into_iter().for_each(|(slice, nanos)| {
                values[slice as usize] = values[slice as usize].saturating_add(nanos)
            });
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::block;

    #[test]
    fn totals_are_spread_small_series_are_summed_and_a_gap_is_not_covered() {
        let mut timeline = Timeline::new(&(UnixNanos(0)..UnixNanos(40)), 10);
        let coverage = Coverage::of(UnixNanos(5)..UnixNanos(25), 1);
        timeline.cover(&coverage);
        for (key, sample) in block(&[("a", &["f"], 4), ("b", &["f"], 1), ("c", &["f"], 1)])
            .samples
            .into_iter()
            .enumerate()
        {
            timeline.add(key, &Sample { time: None, ..sample }, &coverage);
        }
        assert_eq!(timeline.covered, [5, 10, 5, 0]);
        assert_eq!(
            timeline.largest(1),
            [(Some(0), vec![1000, 2000, 1000, 0]), (None, vec![500, 1000, 500, 0])]
        );
    }
}
