//! Which processes grew and when, and which the OOM killer ended.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use crate::time::UnixNanos;
use crate::{Coverage, Detail, Interned, Kind, Labels, Sample, Selection, Source};

/// The agent reads each process's memory this often.
pub const READING_NS: u64 = 5_000_000_000;

pub struct Footprint {
    /// The latest that it has had.
    pub labels: Interned<Labels>,
    /// Its resident bytes in each stretch of time, oldest first. There is at least one.
    pub levels: Vec<(Range<UnixNanos>, u64)>,
}

impl Footprint {
    /// A process may rename itself, but another name after a gap is of another process with its pid.
    fn has_ended_before(&self, labels: &Labels, time: UnixNanos) -> bool {
        self.labels.process_name() != labels.process_name()
            && self.levels.last().is_some_and(|(range, _)| time.since(range.end) > READING_NS)
    }

    pub fn first(&self) -> u64 {
        self.levels[0].1
    }

    pub fn last(&self) -> u64 {
        self.levels[self.levels.len() - 1].1
    }

    pub fn peak(&self) -> u64 {
        self.levels.iter().map(|(_, bytes)| *bytes).max().unwrap_or(0)
    }

    pub fn growth(&self) -> i64 {
        self.last().wrapping_sub(self.first()) as i64
    }

    /// The start of the stretch in which it grew most. `None` if it never grew.
    pub fn steepest(&self) -> Option<UnixNanos> {
        let rises = self
            .levels
            .array_windows()
            .map(|[(range, before), (_, after)]| (after.saturating_sub(*before), range.start));
        rises.filter(|(rise, _)| *rise > 0).max().map(|(_, start)| start)
    }
}

#[derive(Default)]
pub struct Footprints {
    /// The one that grew most comes first.
    pub processes: Vec<Footprint>,
    pub coverage: Coverage,
    /// The same for each block that was read.
    pub covered: Vec<Coverage>,
}

/// The newest comes first.
pub fn oom_kills(source: &dyn Source, selection: &Selection) -> Result<Vec<Sample>> {
    let mut kills = Vec::new();
    source.read(&without_stacks(selection, Kind::OomKill), Detail::Timeline, &mut |block| {
        kills.extend(block.samples);
        Ok(())
    })?;
    kills.sort_by_key(|kill| std::cmp::Reverse(kill.time));
    Ok(kills)
}

fn without_stacks(selection: &Selection, kind: Kind) -> Selection {
    Selection { kind, ..selection.of_any_stack() }
}

impl Footprints {
    /// A process that was killed ends at its peak, which its last reading may be far below.
    pub fn read(source: &dyn Source, selection: &Selection, kills: &[Sample]) -> Result<Self> {
        let (mut by_pid, mut coverage) = (BTreeMap::<u32, Footprint>::new(), Coverage::default());
        let (mut covered, mut processes) = (Vec::new(), Vec::new());
        let mut add = |sample: &Sample, range: Range<UnixNanos>| {
            let new = || Footprint { labels: sample.labels.clone(), levels: Vec::new() };
            let process = by_pid.entry(sample.labels.pid).or_insert_with(new);
            if process.has_ended_before(&sample.labels, range.start) {
                processes.push(std::mem::replace(process, new()));
            }
            process.labels = sample.labels.clone();
            process.levels.push((range, sample.weight.nanos / sample.weight.count.max(1)));
        };
        source.read(
            &without_stacks(selection, Kind::Resident),
            Detail::Timeline,
            &mut |block| {
                coverage.add(&block.coverage);
                for sample in &block.samples {
                    let range = sample
                        .time
                        .map(|time| time..time.plus(READING_NS))
                        .or(block.coverage.range.clone());
                    range.into_iter().for_each(|range| add(sample, range));
                }
                covered.push(block.coverage);
                Ok(())
            },
        )?;
        kills.iter().for_each(|kill| kill.time.into_iter().for_each(|time| add(kill, time..time)));
        processes.extend(by_pid.into_values());
        processes.iter_mut().for_each(|process| join(&mut process.levels));
        processes.sort_by_key(|process| std::cmp::Reverse((process.growth(), process.last())));
        Ok(Self { processes, coverage, covered })
    }
}

/// Makes each level last until the next, unless readings are missing in between.
fn join(levels: &mut [(Range<UnixNanos>, u64)]) {
    levels.sort_by_key(|(range, _)| (range.is_empty(), range.start));
    for next in 1..levels.len() {
        let (start, before) = (levels[next].0.start, &mut levels[next - 1].0);
        if start.since(before.end) < READING_NS {
            before.end = start.max(before.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Block, Sink, examples};

    struct Readings(Block);

    impl Source for Readings {
        fn read(&self, _: &Selection, _: Detail, sink: Sink) -> Result<()> {
            sink(self.0.clone())
        }
    }

    #[test]
    fn a_process_that_takes_the_pid_of_a_smaller_one_has_not_grown_and_a_renamed_one_has() {
        let growth = |second: u64| {
            let mut block = examples::block(&[("small", &[], 1), ("large", &[], 1)]);
            let later = &mut block.samples[1];
            later.labels = Interned::alone(Labels { pid: 1, ..Labels::clone(&later.labels) });
            (later.time, later.weight.nanos) =
                (Some(UnixNanos(0).plus(second * 1_000_000_000)), 9000);
            let found = Footprints::read(&Readings(block), &Selection::default(), &[]).unwrap();
            Vec::from_iter(found.processes.iter().map(Footprint::growth))
        };
        assert_eq!([growth(6), growth(60)], [vec![8000], vec![0, 0]]);
    }
}
