//! Decides which closed files of samples are rolled up, into which files of totals, and when to try again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use profiler_model::time::UnixNanos;

use super::catalog::Tier;
use super::database::{Database, Span};
use super::dictionary::FileDictionary;
use super::files::{self, remove};
use super::rollup::{Samples, Unreadable, add_summaries};
use super::{History, directory};
use crate::health;

const RETRY_NS: u64 = 60_000_000_000;

struct Failure {
    time: UnixNanos,
    /// The free space on the disk just after the failure.
    free_space: u64,
    problem: String,
}

pub struct RollupQueue {
    history: Arc<History>,
    /// The last block that has been rolled up, for each tier of totals.
    rolled_up: [(Tier, u64); 2],
    failure: Option<Failure>,
}

impl RollupQueue {
    pub fn new(history: Arc<History>) -> Self {
        let rolled_up = [Tier::Minutes, Tier::Hours]
            .map(|tier| (tier, history.lock().catalog.last_number(tier)));
        Self { history, rolled_up, failure: None }
    }

    /// Says why the last attempt failed, if it did.
    pub fn problem(&self) -> Option<String> {
        Some(self.failure.as_ref()?.problem.clone())
    }

    pub fn forget_failure(&mut self) {
        self.failure = None;
    }

    /// Rolls up every file of samples but the open one. After a failure it waits for a minute, or for more free space.
    pub fn run_if_due(&mut self, now: UnixNanos, open: Option<&Path>) {
        let is_due = |failure: &Failure| {
            now.0.abs_diff(failure.time.0) > RETRY_NS
                || directory::free_space(&self.history.directory) > failure.free_space
        };
        if self.failure.as_ref().is_none_or(is_due) {
            self.failure = self.roll_up_all(open).err().map(|error| Failure {
                time: now,
                free_space: directory::free_space(&self.history.directory),
                problem: self.history.cannot_write(&error),
            });
        }
    }

    fn roll_up_all(&mut self, open: Option<&Path>) -> Result<()> {
        let done = self.rolled_up[0].1.min(self.rolled_up[1].1);
        let closed: Vec<(PathBuf, Span)> = self.history.update(|state| {
            let spans = state.catalog.spans(Tier::Samples);
            let closed = spans.filter(|(path, span)| span.last > done && Some(*path) != open);
            closed.map(|(path, span)| (path.into(), span.clone())).collect()
        });
        for (path, span) in closed {
            health::progress();
            match self.roll_up(&path, &span).map_err(anyhow::Error::downcast) {
                Ok(()) => {}
                Err(Ok(Unreadable(error))) => {
                    self.history.failed(&path, &error);
                    // If it is neither damaged nor gone, it is tried again before any later one.
                    if self.is_listed(&path) {
                        return Err(error);
                    }
                }
                Err(Err(error)) => return Err(error),
            }
            crate::sys::memory::give_back();
        }
        Ok(())
    }

    fn is_listed(&self, path: &Path) -> bool {
        self.history.lock().catalog.get(path).is_some()
    }

    fn roll_up(&mut self, path: &Path, span: &Span) -> Result<()> {
        let mut samples = Database::for_reading(path)
            .and_then(|database| Samples::read(database, span))
            .map_err(Unreadable)?;
        for index in 0..self.rolled_up.len() {
            let (tier, done) = self.rolled_up[index];
            if span.last <= done {
                continue;
            }
            let (path, mut dictionary) = self
                .latest(tier, span)
                .unwrap_or_else(|| (self.history.new_path(tier, span), FileDictionary::default()));
            let committed = Database::for_writing(&path).and_then(|mut database| {
                database.commit(|database| samples.roll_up(tier, database, &mut dictionary))
            });
            if committed.is_err() && !self.is_listed(&path) {
                remove(&path);
            }
            let (committed, size) = (committed?, files::size(&path));
            self.history.lock().catalog.record(&path, tier, committed, size);
            self.rolled_up[index].1 = span.last;
        }
        // Queries are only slower without these.
        if let Err(error) = add_summaries(path, span, samples) {
            tracing::debug!("{} gets no summaries: {error:#}", path.display());
        }
        let size = files::size(path);
        self.history.lock().catalog.resize(path, size);
        Ok(())
    }

    /// The tier's newest file with its tables, if it has room for the span.
    fn latest(&self, tier: Tier, span: &Span) -> Option<(PathBuf, FileDictionary)> {
        let path = self.history.update(|state| {
            let file = state.catalog.files(tier).pop()?;
            state.retention.has_room(file, span).then(|| file.path.clone())
        })?;
        let dictionary =
            Database::for_reading(&path).and_then(|mut database| database.dictionary(span.first));
        let dictionary =
            dictionary.inspect_err(|error| drop(self.history.failed(&path, error))).ok()?;
        self.history.lock().retention.may_grow(&dictionary).then_some((path, dictionary))
    }
}
