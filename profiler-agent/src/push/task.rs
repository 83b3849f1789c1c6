//! Delivers blocks to one receiver, in order, and tries again until they are too old.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use profiler_model::time::{UnixNanos, nanos};
use profiler_model::{Block, Detail, Selection};

use super::receiver::Failure;
use super::{Prepared, Progress};
use crate::config::{Protocol, Push};
use crate::history::History;

/// After an outage, a minute at a time.
const MAX_BLOCKS: u64 = 12;
const MAX_SAMPLES_IN_HAND: usize = 100_000;
/// Pyroscope's default limit for one profile.
const MAX_SAMPLES: usize = 16_000;
const BACK_OFF: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);
const MAX_ASKED_DELAY: Duration = Duration::from_mins(10);
/// Pyroscope refuses what is over an hour old.
const PYROSCOPE_MAX_AGE: Duration = Duration::from_mins(55);

pub struct Task {
    pub prepared: Prepared,
    pub history: Arc<History>,
    pub progress: Progress,
    pub stopped: mpsc::Receiver<()>,
    pub name: String,
    pub cursor: u64,
}

/// `None` stands for "the agent is stopping" throughout.
impl Task {
    pub fn run(mut self) {
        while self.sleep(self.prepared.config.interval).and_then(|()| self.catch_up()).is_some() {}
    }

    fn sleep(&self, duration: Duration) -> Option<()> {
        (self.stopped.recv_timeout(duration) == Err(RecvTimeoutError::Timeout)).then_some(())
    }

    fn oldest_wanted(&self) -> UnixNanos {
        let max_age = match &self.prepared.config {
            Push { max_age: Duration::ZERO, protocol: Protocol::Pyroscope, .. } => {
                PYROSCOPE_MAX_AGE
            }
            Push { max_age: Duration::ZERO, .. } => Duration::MAX,
            Push { max_age, .. } => *max_age,
        };
        UnixNanos::now().minus(nanos(max_age))
    }

    /// A block for each sampling period, since a request states only one. `None` if there is too much.
    fn read(&self, numbers: RangeInclusive<u64>) -> Result<Option<Vec<Block>>> {
        let selection = Selection { since: Some(self.oldest_wanted()), ..Selection::default() };
        let (mut blocks, mut count, can_halve) =
            (Vec::<Block>::new(), 0, numbers.start() < numbers.end());
        let read = self.history.read_blocks(numbers, &selection, Detail::Times, &mut |block| {
            count += block.samples.len();
            anyhow::ensure!(!can_halve || count <= MAX_SAMPLES_IN_HAND);
            match blocks
                .last_mut()
                .filter(|last| last.coverage.period_ns == block.coverage.period_ns)
            {
                Some(last) => {
                    last.coverage.add(&block.coverage);
                    last.samples.extend(block.samples);
                }
                None => blocks.push(block),
            }
            Ok(())
        });
        if can_halve && count > MAX_SAMPLES_IN_HAND {
            Ok(None)
        } else {
            read.map(|()| Some(blocks))
        }
    }

    fn catch_up(&mut self) -> Option<()> {
        let mut most = MAX_BLOCKS;
        while let Some(numbers) = self.history.blocks_after(self.cursor, self.oldest_wanted(), most)
        {
            let blocks = match self.read(numbers.clone()) {
                Ok(Some(blocks)) => blocks,
                Ok(None) => {
                    most /= 2;
                    continue;
                }
                Err(error) => {
                    self.report(format!("{error:#}"));
                    break;
                }
            };
            for part in blocks.into_iter().flat_map(|block| split(block, MAX_SAMPLES)) {
                self.deliver(part)?;
            }
            self.cursor = *numbers.end();
            self.history.cursors().set(&self.name, self.cursor);
            self.sleep(Duration::ZERO)?;
        }
        Some(())
    }

    fn deliver(&mut self, block: Block) -> Option<()> {
        let (count, end) =
            (block.samples.len() as u64, block.coverage.range.as_ref().map(|range| range.end));
        let mut back_off = *BACK_OFF.start();
        let problem = loop {
            match self.prepared.receiver.send(&block) {
                Ok(()) => break None,
                Err(Failure::TooLarge) if count > 1 => {
                    return split(block, count.div_ceil(2) as usize)
                        .into_iter()
                        .try_for_each(|half| self.deliver(half));
                }
                Err(Failure::TooLarge) => {
                    break Some("one sample is too large for a request".into());
                }
                Err(Failure::Refused(why)) => break Some(why),
                Err(Failure::Later(why, _))
                    if end.is_some_and(|end| end < self.oldest_wanted()) =>
                {
                    break Some(why);
                }
                Err(Failure::Later(why, asked)) => {
                    self.report(why);
                    // The jitter keeps a fleet from coming back all at once.
                    let jitter =
                        0.5 + (std::hash::RandomState::new().hash_one(()) % 512) as f64 / 1024.0;
                    self.sleep(
                        back_off
                            .mul_f64(jitter)
                            .max(asked.unwrap_or_default().min(MAX_ASKED_DELAY)),
                    )?;
                    back_off = (2 * back_off).min(*BACK_OFF.end());
                }
            }
        };
        self.progress.update(|progress| {
            *if problem.is_none() {
                &mut progress.samples_sent
            } else {
                &mut progress.samples_dropped
            } += count;
            progress.until_unix_ns = end.map_or(0, |end| end.0);
        });
        self.report(problem.unwrap_or_default());
        Some(())
    }

    /// Logs only changes, and no more than a line of what a receiver says.
    fn report(&self, problem: String) {
        let (url, problem) = (
            &self.prepared.config.url,
            String::from_iter(profiler_model::text::printable(&problem).chars().take(300)),
        );
        match self
            .progress
            .update(|progress| std::mem::replace(&mut progress.error, problem.clone()))
        {
            before if before.is_empty() == problem.is_empty() => {}
            _ if problem.is_empty() => tracing::info!(url, "pushing again"),
            _ => tracing::warn!(url, "cannot push: {problem}"),
        }
    }
}

/// Each part covers the time up to the next.
fn split(Block { mut samples, coverage }: Block, most: usize) -> Vec<Block> {
    let Some(range) = coverage.range.clone() else { return Vec::new() };
    samples.sort_by_key(|sample| sample.time);
    let mut start = samples
        .first()
        .and_then(|first| first.time)
        .map_or(range.start, |first| first.min(range.start));
    let part = |(index, part): (usize, &[profiler_model::Sample])| {
        let next = samples.get((index + 1) * most).and_then(|next| next.time).unwrap_or(range.end);
        let end = next.max(part[part.len() - 1].time.unwrap_or(next).plus(1));
        Block {
            samples: part.into(),
            coverage: profiler_model::Coverage::of(
                std::mem::replace(&mut start, next)..end,
                coverage.period_ns,
            ),
        }
    };
    samples.chunks(most).enumerate().map(part).collect()
}
