//! The thread that puts blocks on disk. It also starts the rollups, and removes the files that have expired.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use profiler_model::time::{UnixNanos, nanos};
use profiler_model::{ByKind, Kind, Totalling};

use super::catalog::Tier;
use super::convert::Importer;
use super::database::{Database, Span};
use super::dictionary::FileDictionary;
use super::files::{self, remove};
use super::recent::Sealed;
use super::rollup_queue::RollupQueue;
use super::rows::Rows;
use super::{History, directory};
use crate::ageing::KEEP_UNUSED;
use crate::health;
use crate::sys::BootTime;

/// A query may have to read a whole file of samples, and a rollup holds all of a file's calls.
const MAX_SAMPLES: usize = 8_000_000;
const MAX_KEPT_APART: usize = 200_000;

/// The file of samples that is being written.
struct Open {
    path: PathBuf,
    database: Database,
    /// Queries share it. If one still reads it when the next block is written, the writer goes on with a copy.
    dictionary: Arc<FileDictionary>,
    importer: Importer,
    /// It holds on to all that it has seen, so it is replaced now and then.
    importer_made: UnixNanos,
    /// At most this much of what it has seen is deep stacks.
    importer_deep_bytes: usize,
    span: Option<Span>,
    /// There is one for each kind of sample.
    counts: ByKind<usize>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.database.end_log();
        if self.span.is_none() {
            remove(&self.path);
        }
    }
}

pub struct Writer {
    history: Arc<History>,
    open: Option<Open>,
    rollups: RollupQueue,
    /// The wall time at which the machine booted, as the clock had it when the agent started.
    booted: UnixNanos,
}

impl Writer {
    pub(super) fn new(history: Arc<History>) -> Self {
        Self {
            rollups: RollupQueue::new(Arc::clone(&history)),
            history,
            open: None,
            booted: UnixNanos::now().minus(nanos(BootTime::BOOT.elapsed())),
        }
    }

    /// Returns once the history is closed.
    pub fn run(mut self) {
        health::enter_stage("history");
        let (history, mut seen) = (Arc::clone(&self.history), 0);
        while history.wait_for_block(&mut seen) {
            history.on_disk(|| self.catch_up());
        }
        history.on_disk(|| self.finish());
    }

    fn finish(mut self) {
        let problem = self.check_disk().err().or_else(|| self.write_all().1);
        let [samples, waits, calls, stalls, ..] = self.history.unwritten();
        self.history.lock().recent.give_up();
        if let Some(problem) = problem {
            tracing::error!(
                samples,
                waits,
                calls,
                stalls,
                "what was only in memory is lost: {problem}"
            );
        }
        self.history.cursors.save();
    }

    /// Notices what something else has done to the files. It fails while the directory is not ours.
    fn check_disk(&mut self) -> Result<(), String> {
        self.history.check_files(|path| {
            self.open.take_if(|open| open.path == path);
            self.rollups.forget_failure();
        });
        let (mut lock, path) = (crate::lock(&self.history.directory_lock), &self.history.directory);
        if !lock.holds(path) {
            self.open = None;
            lock.take(path, "restore the directory, or restart the agent")
                .map_err(|error| error.to_string())?;
            self.history.cursors.mark_unsaved();
        }
        Ok(())
    }

    /// Does all that there is to do. A failure shows in the status, and the next call tries again.
    pub fn catch_up(&mut self) {
        if let Err(problem) = self.check_disk() {
            return self.show(Some(problem));
        }
        let (now, problem) = self.write_all();
        self.history.cursors.save();
        self.show(problem.clone());
        let Some(now) = now else { return };
        let open = self.open.as_ref().map(|open| &*open.path);
        self.rollups.run_if_due(now, open);
        self.show(problem);
        // A clock that leaps ahead must not make everything old.
        let now = now.min(self.booted.plus(nanos(BootTime::BOOT.elapsed())));
        while let Some(path) =
            self.history.update(|state| state.catalog.next_to_remove(state.retention, now, open))
        {
            health::progress();
            remove(&path);
        }
    }

    /// Puts the problem with writing blocks in the status, or else the one with rolling up.
    fn show(&self, problem: Option<String>) {
        let problem = problem.or_else(|| self.rollups.problem());
        let before = std::mem::replace(&mut self.history.lock().problem, problem.clone());
        match (before, problem) {
            (None, Some(problem)) => {
                tracing::error!("{problem}. Recent samples stay in memory")
            }
            (Some(_), None) => tracing::info!("history is being written again"),
            _ => {}
        }
    }

    /// Returns the end of the last block that it tried to write, and why that failed.
    fn write_all(&mut self) -> (Option<UnixNanos>, Option<String>) {
        let (mut now, mut problem) = (None, None);
        while problem.is_none()
            && let Some(block) = self.history.update(|state| {
                let block = state.recent.sealed.front().cloned();
                state.in_hand = block.as_ref().map(|block| block.header.span.last);
                block
            })
        {
            health::progress();
            now = Some(block.header.span.range.end);
            problem = self.write(&block).err().map(|error| self.history.cannot_write(&error));
        }
        self.history.lock().in_hand = None;
        (now, problem)
    }

    fn takes(&self, open: &Open, next: &Span) -> bool {
        let hour = |span: &Span| span.range.start.0.div_euclid(Tier::Hours.resolution_ns() as i64);
        let follows = open
            .span
            .as_ref()
            .is_some_and(|span| span.range.end <= next.range.start && hour(span) == hour(next));
        let is_full = !self.history.lock().retention.may_grow(&open.dictionary)
            || open.counts.iter().sum::<usize>() > MAX_SAMPLES
            || Kind::ALL.into_iter().any(|kind| {
                kind.totalling() == Totalling::KeptApart
                    && open.counts[kind as usize] > MAX_KEPT_APART
            });
        let has_room = self.history.update(|state| {
            state.catalog.get(&open.path).is_some_and(|file| state.retention.has_room(file, next))
        });
        follows && !is_full && has_room && open.path.exists()
    }

    fn write(&mut self, Sealed { header, pieces, amount }: &Sealed) -> Result<()> {
        let open = match self.open.take().filter(|open| self.takes(open, &header.span)) {
            Some(open) => self.open.insert(open),
            None => self.open.insert(self.create(&header.span)?),
        };
        let budget = self.history.lock().retention.budget;
        if header.span.range.start.since(open.importer_made) >= nanos(KEEP_UNUSED)
            || open.importer_deep_bytes > budget.unwritten_bytes()
        {
            open.importer = Importer::new(budget.label_sets());
            (open.importer_made, open.importer_deep_bytes) = (header.span.range.start, 0);
        }
        open.importer_deep_bytes += amount.deep_bytes;
        let dictionary = Arc::make_mut(&mut open.dictionary);
        let mut rows = Kind::ALL.map(|kind| Rows::new(kind, &header.coverage));
        for sample in pieces.iter().flat_map(|piece| &piece.samples) {
            rows[sample.kind as usize].push(open.importer.row(sample, dictionary));
            open.counts[sample.kind as usize] += 1;
        }
        let mut span = open.span.clone().unwrap_or(header.span.clone());
        span.extend(&header.span);
        let committed = open.database.commit(|database| {
            database.add(header, dictionary, rows, Rows::default()).map(|()| span)
        });
        let Ok(span) = committed else {
            // The next attempt starts a new file, in case this one is at fault.
            self.open = None;
            return committed.map(drop);
        };
        dictionary.mark_stored();
        self.history.loaded.share(&open.path, span.last, &open.dictionary);
        open.span = Some(span.clone());
        let size = files::size(&open.path);
        // In one step, so that a query finds the block exactly once.
        self.history.update(|state| {
            state.catalog.record(&open.path, Tier::Samples, span, size);
            state.recent.sealed.pop_front();
        });
        Ok(())
    }

    fn create(&self, first: &Span) -> Result<Open> {
        directory::create(&self.history.directory)?;
        let path = self.history.new_path(Tier::Samples, first);
        let database = Database::for_writing(&path).inspect_err(|_| remove(&path))?;
        let open = Open {
            path,
            database,
            dictionary: Arc::default(),
            importer: Importer::new(self.history.lock().retention.budget.label_sets()),
            importer_made: first.range.start,
            importer_deep_bytes: 0,
            span: None,
            counts: ByKind::default(),
        };
        open.database.start_log()?;
        Ok(open)
    }
}
