//! Puts blocks on disk, rolls up the files that are closed, and removes what must go.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use profiler_model::Kind;
use profiler_model::time::{UnixNanos, nanos};

use super::History;
use super::catalog::Tier;
use super::convert::Importer;
use super::database::{self, Database, Span};
use super::recent::Sealed;
use super::rollup::{Samples, Unreadable};
use super::rows::Rows;
use super::tables::Tables;
use crate::budget::KEEP_UNUSED;
use crate::kernel::since_boot;

/// A query may have to read a whole file of samples, and a rollup holds all of a file's calls.
const MAX_SAMPLES: usize = 8_000_000;
const MAX_CALLS: usize = 200_000;
const RETRY_ROLLUP_NS: u64 = 60_000_000_000;

/// The file of samples that is being written.
struct Open {
    path: PathBuf,
    database: Database,
    tables: Tables,
    importer: Importer,
    /// It holds on to all that it has seen, so it is replaced now and then.
    importer_made: UnixNanos,
    span: Option<Span>,
    /// By kind.
    counts: [usize; 3],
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
    /// The last block that has been rolled up, for each tier of totals.
    rolled_up: [(Tier, u64); 2],
    /// When that failed last, and why.
    rollup_failure: Option<(UnixNanos, String)>,
    /// The wall time at which the machine booted, as the clock had it when the agent started.
    booted: UnixNanos,
}

fn remove(path: &Path) {
    for file in database::files(path) {
        let _ = fs::remove_file(file);
    }
}

impl Writer {
    pub(super) fn new(history: Arc<History>) -> Self {
        let rolled_up = [Tier::Minutes, Tier::Hours]
            .map(|tier| (tier, history.lock().catalog.last_number(tier)));
        Self {
            history,
            open: None,
            rolled_up,
            rollup_failure: None,
            booted: UnixNanos::now().minus(nanos(since_boot())),
        }
    }

    /// Returns once the history is closed.
    pub fn run(mut self) {
        let mut seen = 0;
        while self.history.wait_for_block(&mut seen) {
            self.catch_up();
        }
        self.write_all();
    }

    /// Does all that there is to do. A failure shows in the status, and the next call tries again.
    pub fn catch_up(&mut self) {
        let Some(now) = self.write_all() else { return };
        if self
            .rollup_failure
            .as_ref()
            .is_none_or(|(time, _)| now.0.abs_diff(time.0) > RETRY_ROLLUP_NS)
        {
            self.rollup_failure =
                self.roll_up_all().err().map(|error| (now, self.cannot_write(&error)));
        }
        // A clock that leaps ahead must not make everything old.
        let now = now.min(self.booted.plus(nanos(since_boot())));
        let open = self.open.as_ref().map(|open| &*open.path);
        while let Some(path) =
            self.history.update(|state| state.catalog.next_to_remove(state.retention, now, open))
        {
            remove(&path);
        }
    }

    fn cannot_write(&self, error: &anyhow::Error) -> String {
        let (directory, cause) = (self.history.directory.display(), error.root_cause());
        format!(
            "cannot write to {directory}: {cause}; free some space, or check the disk. Recent samples stay in memory"
        )
    }

    /// Returns the end of the last block that it tried to write.
    fn write_all(&mut self) -> Option<UnixNanos> {
        let (mut now, mut problem) = (None, None);
        while problem.is_none()
            && let Some(block) = self.history.update(|state| {
                let block = state.recent.sealed.front().cloned();
                state.in_hand = block.as_ref().map(|block| block.header.span.last);
                block
            })
        {
            now = Some(block.header.span.range.end);
            problem = self.write(&block).err().map(|error| self.cannot_write(&error));
        }
        let problem = problem.or_else(|| self.rollup_failure.clone().map(|(_, problem)| problem));
        let mut state = self.history.lock();
        match (&state.problem, &problem) {
            (None, Some(problem)) => tracing::error!("{problem}"),
            (Some(_), None) => tracing::info!("history is being written again"),
            _ => {}
        }
        (state.problem, state.in_hand) = (problem, None);
        now
    }

    fn takes(&self, open: &Open, next: &Span) -> bool {
        let hour = |span: &Span| span.range.start.0.div_euclid(Tier::Hours.resolution_ns() as i64);
        let follows = open
            .span
            .as_ref()
            .is_some_and(|span| span.range.end <= next.range.start && hour(span) == hour(next));
        let is_full = open.tables.is_full()
            || open.counts.iter().sum::<usize>() > MAX_SAMPLES
            || open.counts[Kind::Call as usize] > MAX_CALLS;
        let has_room = self.history.update(|state| {
            state.catalog.get(&open.path).is_some_and(|file| state.retention.has_room(file, next))
        });
        follows && !is_full && has_room && open.path.exists()
    }

    fn write(&mut self, Sealed { header, pieces, .. }: &Sealed) -> Result<()> {
        let open = match self.open.take().filter(|open| self.takes(open, &header.span)) {
            Some(open) => self.open.insert(open),
            None => self.open.insert(self.create(&header.span)?),
        };
        if header.span.range.start.since(open.importer_made) >= nanos(KEEP_UNUSED) {
            open.importer = Importer::new(self.history.lock().retention.budget.label_sets());
            open.importer_made = header.span.range.start;
        }
        let mut rows = Kind::ALL.map(|kind| Rows::new(kind, &header.coverage));
        for sample in pieces.iter().flat_map(|piece| &piece.samples) {
            rows[sample.kind as usize].push(open.importer.row(sample, &mut open.tables));
            open.counts[sample.kind as usize] += 1;
        }
        let mut span = open.span.clone().unwrap_or(header.span.clone());
        span.extend(&header.span);
        let committed = open.database.commit(|database| {
            database.add(header, &open.tables, rows, Rows::default()).map(|()| span)
        });
        let Ok(span) = committed else {
            // The next attempt starts a new file, in case this one is at fault.
            self.open = None;
            return committed.map(drop);
        };
        open.tables.mark_stored();
        open.span = Some(span.clone());
        // In one step, so that a query finds the block exactly once.
        self.history.update(|state| {
            state.catalog.record(&open.path, Tier::Samples, span);
            state.recent.sealed.pop_front();
        });
        Ok(())
    }

    /// A file that could not be read may have the usual name, and must stay as it is.
    fn new_path(&self, tier: Tier, first: &Span) -> PathBuf {
        let mut path = self.history.directory.join(tier.file_name(first));
        while path.exists() {
            path.set_extension("new.db");
        }
        path
    }

    fn create(&self, first: &Span) -> Result<Open> {
        super::create_directory(&self.history.directory)?;
        let path = self.new_path(Tier::Samples, first);
        let database = Database::for_writing(&path).inspect_err(|_| remove(&path))?;
        let open = Open {
            path,
            database,
            tables: Tables::default(),
            importer: Importer::new(self.history.lock().retention.budget.label_sets()),
            importer_made: first.range.start,
            span: None,
            counts: [0; 3],
        };
        open.database.start_log()?;
        Ok(open)
    }

    fn roll_up_all(&mut self) -> Result<()> {
        let done = self.rolled_up[0].1.min(self.rolled_up[1].1);
        let open = self.open.as_ref().map(|open| &*open.path);
        let closed: Vec<(PathBuf, Span)> = self.history.update(|state| {
            let spans = state.catalog.spans(Tier::Samples);
            let closed = spans.filter(|(path, span)| span.last > done && Some(*path) != open);
            closed.map(|(path, span)| (path.into(), span.clone())).collect()
        });
        for (path, span) in closed {
            match self.roll_up(&path, &span).map_err(anyhow::Error::downcast) {
                Ok(()) => {}
                Err(Ok(Unreadable(error))) => {
                    let catalog = &mut self.history.lock().catalog;
                    catalog.failed(&path, &error);
                    // If it is neither damaged nor gone, it is tried again before any later one.
                    if catalog.get(&path).is_some() {
                        return Err(error);
                    }
                }
                Err(Err(error)) => return Err(error),
            }
            crate::kernel::memory::give_back();
        }
        Ok(())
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
            let (path, mut tables) = self
                .latest(tier, span)
                .unwrap_or_else(|| (self.new_path(tier, span), Tables::default()));
            let committed = Database::for_writing(&path).and_then(|mut database| {
                database.commit(|database| samples.roll_up(tier, database, &mut tables))
            });
            let mut state = self.history.lock();
            if committed.is_err() && state.catalog.get(&path).is_none() {
                remove(&path);
            }
            state.catalog.record(&path, tier, committed?);
            self.rolled_up[index].1 = span.last;
        }
        Ok(())
    }

    /// The tier's newest file with its tables, if it has room for the span.
    fn latest(&self, tier: Tier, span: &Span) -> Option<(PathBuf, Tables)> {
        let path = self.history.update(|state| {
            let file = state.catalog.files(tier).pop()?;
            state.retention.has_room(file, span).then(|| file.path.clone())
        })?;
        let tables =
            Database::for_reading(&path).and_then(|mut database| database.tables(span.first));
        let tables = tables
            .inspect_err(|error| drop(self.history.lock().catalog.failed(&path, error)))
            .ok()?;
        (!tables.is_full()).then_some((path, tables))
    }
}
