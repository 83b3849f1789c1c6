//! Reads the samples for a request from the history, and splits those that are too many for one.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use profiler_model::time::UnixNanos;
use profiler_model::{Block, Coverage, Detail, Kind, Sample, Selection};

use crate::history::History;

/// Pyroscope's default limit for one profile.
pub const MAX_SAMPLES: usize = 16_000;

/// The CPU samples of these blocks from `since` on, and the waits if they are wanted. `None` if there are several blocks and they do
/// not fit in one request, which has few enough samples and states only one sampling period.
pub fn read(
    history: &History,
    numbers: RangeInclusive<u64>,
    since: UnixNanos,
    with_waits: bool,
) -> Result<Option<Block>> {
    let selection = Selection { since: Some(since), ..Selection::default() };
    let is_single = numbers.start() == numbers.end();
    let (mut all, mut fits) = (Block::default(), true);
    let read = history.read_blocks(numbers.clone(), &selection, Detail::Times, &mut |block| {
        let has_same_period =
            all.coverage.range.is_none() || all.coverage.period_ns == block.coverage.period_ns;
        fits = is_single
            || (has_same_period && all.samples.len() + block.samples.len() <= MAX_SAMPLES);
        ensure!(fits);
        all.coverage.add(&block.coverage);
        all.samples.extend(block.samples);
        Ok(())
    });
    if fits && with_waits {
        history.read_blocks(
            numbers,
            &Selection { kind: Kind::OffCpu, ..selection },
            Detail::Times,
            &mut |waits| {
                all.samples.extend(waits.samples);
                Ok(())
            },
        )?;
        fits = is_single || all.samples.len() <= MAX_SAMPLES;
    }
    if fits { read.map(|()| Some(all)) } else { Ok(None) }
}

/// Each part covers the time up to the next.
pub fn split(Block { mut samples, coverage }: Block, most: usize) -> Vec<Block> {
    let Some(range) = coverage.range.clone() else { return Vec::new() };
    samples.sort_by_key(|sample| sample.time);
    let mut start = samples
        .first()
        .and_then(|first| first.time)
        .map_or(range.start, |first| first.min(range.start));
    let part = |(index, part): (usize, &[Sample])| {
        let next = samples.get((index + 1) * most).and_then(|next| next.time).unwrap_or(range.end);
        let end = next.max(part[part.len() - 1].time.unwrap_or(next).plus(1));
        Block {
            samples: part.into(),
            coverage: Coverage::of(std::mem::replace(&mut start, next)..end, coverage.period_ns),
        }
    };
    samples.chunks(most).enumerate().map(part).collect()
}

/// What is sent and dropped is counted in these.
pub fn cpu_samples(block: &Block) -> u64 {
    block.samples.iter().filter(|sample| sample.kind == Kind::Cpu).count() as u64
}
