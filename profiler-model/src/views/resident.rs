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
    Selection { kind, focus: Vec::new(), ignore: Vec::new(), ..selection.clone() }
}

impl Footprints {
    /// A process that was killed ends at its peak, which its last reading may be far below.
    pub fn read(source: &dyn Source, selection: &Selection, kills: &[Sample]) -> Result<Self> {
        let (mut by_pid, mut coverage) = (BTreeMap::<u32, Footprint>::new(), Coverage::default());
        let mut covered = Vec::new();
        let mut add = |sample: &Sample, range: Range<UnixNanos>| {
            let process = by_pid
                .entry(sample.labels.pid)
                .or_insert_with(|| Footprint { labels: sample.labels.clone(), levels: Vec::new() });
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
        let mut processes = Vec::from_iter(by_pid.into_values());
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
