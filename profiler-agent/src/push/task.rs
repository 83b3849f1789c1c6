//! Delivers blocks to one receiver, in order, and tries again until they are too old.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use profiler_model::Block;
use profiler_model::time::{UnixNanos, nanos};

use super::batch::{self, MAX_SAMPLES};
use super::pace::{MAX_REQUEST_BYTES, Pace, Retries, Verdict};
use super::receiver::{Attempt, Failure};
use super::{Prepared, Progress, cursor_name};
use crate::config::{Protocol, Push};
use crate::health;
use crate::history::History;

/// After an outage, a minute at a time.
const MAX_BLOCKS: u64 = 12;
/// Pyroscope refuses what is over an hour old.
const PYROSCOPE_MAX_AGE: Duration = Duration::from_mins(55);
const SHOW_LOSS: Duration = Duration::from_mins(10);

pub struct Task {
    prepared: Prepared,
    history: Arc<History>,
    progress: Progress,
    stopped: mpsc::Receiver<()>,
    cursor: u64,
    /// What [`History::cpu_samples_through`] gave for the cursor.
    samples_before: u64,
    /// How many blocks to try in one request.
    batch_blocks: u64,
    pace: Pace,
}

enum Delivery {
    /// The samples are counted, as sent or as dropped. The request had this many bytes.
    Done(usize),
    /// They should go in this many requests, which is at least 2.
    Split(usize),
}

/// `None` stands for "the agent is stopping" throughout.
impl Task {
    pub fn new(
        prepared: Prepared,
        history: Arc<History>,
        progress: Progress,
        stopped: mpsc::Receiver<()>,
    ) -> Self {
        let cursor = history.cursors.get(&cursor_name(&prepared.config));
        let cursor = cursor.unwrap_or_else(|| history.last_number());
        Self {
            samples_before: history.cpu_samples_through(cursor),
            prepared,
            history,
            progress,
            stopped,
            cursor,
            batch_blocks: MAX_BLOCKS,
            pace: Pace::default(),
        }
    }

    pub fn run(mut self) {
        health::enter_stage("push");
        self.history.on_disk(|| self.history.cursors.save());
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

    /// The cursor moves by whole blocks, so a stop between the parts of a batch repeats the first
    /// of them. That is why a batch has several parts only if it is a single block.
    fn catch_up(&mut self) -> Option<()> {
        while let Some(numbers) =
            self.history.blocks_after(self.cursor, self.oldest_wanted(), self.batch_blocks)
        {
            self.sleep(self.pace.delay())?;
            let read = || {
                batch::read(
                    &self.history,
                    numbers.clone(),
                    self.oldest_wanted(),
                    self.prepared.config.waits,
                )
            };
            let blocks = numbers.end() - numbers.start() + 1;
            let block = match self.history.on_disk(read) {
                Ok(Some(block)) => block,
                Ok(None) => {
                    self.batch_blocks = blocks / 2;
                    continue;
                }
                Err(error) => {
                    self.report(format!("{error:#}"));
                    break;
                }
            };
            let (count, found, mut bytes) = (block.samples.len(), batch::cpu_samples(&block), 0);
            let mut parts = batch::split(block, MAX_SAMPLES);
            parts.reverse();
            while let Some(part) = parts.pop() {
                match self.deliver(&part)? {
                    Delivery::Done(sent) => bytes += sent,
                    Delivery::Split(ways) if blocks > 1 => {
                        self.batch_blocks = (blocks / ways as u64).max(1);
                        parts.push(part);
                        break;
                    }
                    Delivery::Split(ways) => {
                        let most = part.samples.len().div_ceil(ways);
                        parts.extend(batch::split(part, most).into_iter().rev());
                    }
                }
            }
            if parts.is_empty() {
                self.move_past(&numbers, found);
                if 2 * count <= MAX_SAMPLES && 2 * bytes <= self.pace.max_bytes() {
                    self.batch_blocks = (2 * blocks).clamp(self.batch_blocks, MAX_BLOCKS);
                }
            }
        }
        Some(())
    }

    /// `found` of the samples since the cursor have been counted. The rest were not to be had.
    fn move_past(&mut self, numbers: &RangeInclusive<u64>, found: u64) {
        self.cursor = *numbers.end();
        let through = self.history.cpu_samples_through(self.cursor);
        let missed = through.saturating_sub(self.samples_before + found);
        self.samples_before = through;
        if missed > 0 {
            self.progress.update(|progress| progress.samples_dropped += missed);
            self.report_missed();
        }
        self.history.cursors.set(&cursor_name(&self.prepared.config), self.cursor);
        self.history.on_disk(|| self.history.cursors.save());
    }

    fn report_missed(&self) {
        let url = &self.prepared.config.url;
        let problem = format!(
            "samples for {url} were dropped, since they became too old or left the history before they could be sent; check the receiver, the push's max_age and the history's limits"
        );
        health::report(format!("missed {url}"), &problem, Some(SHOW_LOSS));
    }

    fn send(&mut self, block: &Block) -> Attempt {
        // One sample cannot be split, so a lowered limit does not apply to it.
        let limit = if block.samples.len() > 1 { self.pace.max_bytes() } else { MAX_REQUEST_BYTES };
        health::progress();
        self.prepared.renew_credentials();
        let what = format!("an answer from {}", self.prepared.config.url);
        let attempt = health::waiting_for(what, || self.prepared.receiver.send(block, limit));
        health::idle();
        attempt
    }

    fn deliver(&mut self, block: &Block) -> Option<Delivery> {
        let (count, end) =
            (block.samples.len() as u64, block.coverage.range.as_ref().map(|range| range.end));
        // A stop ends this pause but not the batch, which goes on while the receiver accepts it.
        self.sleep(self.pace.delay());
        let mut retries = Retries::default();
        let (bytes, problem) = loop {
            let started = Instant::now();
            let Attempt { bytes, result } = self.send(block);
            let (cause, why, asked) = match result {
                Ok(()) => {
                    self.pace.accepted(started, bytes, block.coverage.covered_ns);
                    break (bytes, None);
                }
                Err(Failure::OverLimit) if count > 1 => {
                    return Some(Delivery::Split(bytes.div_ceil(self.pace.max_bytes()).max(2)));
                }
                Err(Failure::TooLarge) if count > 1 => {
                    self.pace.stay_below(bytes);
                    return Some(Delivery::Split(2));
                }
                Err(Failure::OverLimit | Failure::TooLarge) => {
                    break (bytes, Some("one sample is too large for a request".into()));
                }
                Err(Failure::Refused(why)) => break (bytes, Some(why)),
                Err(Failure::Later(cause, why, asked)) => (cause, why, asked),
            };
            self.report(why.clone());
            let verdict = retries.judge(cause, Instant::now());
            if verdict == Verdict::GiveUp {
                break (bytes, Some(why));
            }
            self.sleep(retries.next_delay(asked))?;
            if end.is_some_and(|end| end < self.oldest_wanted()) {
                self.report_missed();
                break (bytes, Some(why));
            }
            if verdict == Verdict::Halve && count > 1 && self.pace.stay_below(bytes) {
                return Some(Delivery::Split(2));
            }
        };
        self.progress.update(|progress| {
            *if problem.is_none() {
                &mut progress.samples_sent
            } else {
                &mut progress.samples_dropped
            } += batch::cpu_samples(block);
            progress.until_unix_ns = end.map_or(0, |end| end.0);
        });
        self.report(problem.unwrap_or_default());
        Some(Delivery::Done(bytes))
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
