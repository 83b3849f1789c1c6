//! Time as a picture: a column for each second, and a row for each part of the second.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::time::UnixNanos;
use crate::{Block, Coverage};

pub const ROWS: usize = 50;
pub const MAX_SECONDS: i64 = 3600;
const SECOND: i64 = 1_000_000_000;
pub const CELL_NS: i64 = SECOND / ROWS as i64;

#[derive(Default)]
pub struct Heatmap {
    /// Nanoseconds in each cell, by the second since 1970.
    columns: BTreeMap<i64, [u64; ROWS]>,
    pub coverage: Coverage,
    /// The seconds for which there is any data.
    covered: BTreeSet<i64>,
}

impl Heatmap {
    pub fn add(&mut self, block: &Block) -> Result<()> {
        self.coverage.add(&block.coverage);
        let mut untimed = 0u64;
        for sample in &block.samples {
            match (sample.time, sample.weight.nanos) {
                (None, nanos) => untimed = untimed.saturating_add(nanos),
                (Some(end), nanos) if sample.kind.extent() == crate::Extent::Interval => {
                    self.spread(end.minus(sample.weight.length())..end, nanos)?
                }
                (Some(time), nanos) => self.add_to_cell(time.0, nanos),
            }
        }
        if untimed > 0 {
            let range = block.coverage.range.clone().filter(|_| block.coverage.is_coarse());
            self.spread(
                range.context(
                    "these samples have no times; use a capture, perf's output or the agent",
                )?,
                untimed,
            )?;
        }
        let seconds = self.seconds();
        self.require_room(seconds.end.abs_diff(seconds.start))?;
        if let Some(range) = &block.coverage.range {
            self.covered
                .extend(range.start.0.div_euclid(SECOND)..=range.end.minus(1).0.div_euclid(SECOND));
        }
        Ok(())
    }

    fn spread(&mut self, range: Range<UnixNanos>, nanos: u64) -> Result<()> {
        let length = range.end.since(range.start);
        self.require_room(length / SECOND as u64)?;
        let mut from = range.start.0;
        while from < range.end.0 {
            let until = (from - from.rem_euclid(CELL_NS)).saturating_add(CELL_NS).min(range.end.0);
            self.add_to_cell(
                from,
                (u128::from(nanos) * u128::from(until.abs_diff(from)) / u128::from(length)) as u64,
            );
            from = until;
        }
        Ok(())
    }

    fn require_room(&self, seconds: u64) -> Result<()> {
        ensure!(
            seconds <= MAX_SECONDS as u64 + 1,
            "a heat map shows at most {MAX_SECONDS} seconds; narrow the range with --since and --until"
        );
        Ok(())
    }

    fn add_to_cell(&mut self, time: i64, nanos: u64) {
        let cell = &mut self.columns.entry(time.div_euclid(SECOND)).or_insert([0; ROWS])
            [(time.rem_euclid(SECOND) / CELL_NS) as usize];
        *cell = cell.saturating_add(nanos);
    }

    /// Since 1970. It spans what is covered, with or without samples.
    pub fn seconds(&self) -> Range<i64> {
        let covered = self
            .coverage
            .range
            .iter()
            .flat_map(|range| [range.start.0, range.end.minus(1).0])
            .map(|time| time.div_euclid(SECOND));
        let ends = covered
            .chain(self.columns.keys().next().copied())
            .chain(self.columns.keys().next_back().copied());
        ends.clone().min().unwrap_or(0)..ends.max().map_or(0, |last| last + 1)
    }

    pub fn column(&self, second: i64) -> [u64; ROWS] {
        self.columns.get(&second).copied().unwrap_or([0; ROWS])
    }

    /// If not, nothing was recorded then, which is not the same as idle.
    pub fn has_data(&self, second: i64) -> bool {
        self.covered.contains(&second) || self.columns.contains_key(&second)
    }

    pub fn most(&self) -> u64 {
        self.columns.values().flatten().copied().max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::examples::block;

    #[test]
    fn a_wait_is_spread_over_the_cells_that_it_spans() {
        let mut waits = block(&[("a", &["f"], 1)]);
        let wait = &mut waits.samples[0];
        (wait.kind, wait.time, wait.weight.nanos) =
            (Kind::OffCpu, Some(UnixNanos(2_005_000_000)), 30_000_000);
        let mut map = Heatmap::default();
        map.add(&waits).unwrap();
        assert_eq!(
            (&map.column(1)[47..], map.column(2)[0]),
            (&[0, 5_000_000, 20_000_000][..], 5_000_000)
        );
    }
}
