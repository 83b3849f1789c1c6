//! The samples that can be queried: the last seconds in memory, and the rest in SQLite files.
//!
//! `docs/history.md` describes the tiers and the files.

mod catalog;
mod convert;
mod cursors;
mod database;
mod functions;
mod loaded;
mod plan;
mod query;
mod recent;
mod rollup;
mod rows;
mod scan;
mod tables;
#[cfg(test)]
mod tests;
mod translate;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow, bail};
use catalog::Catalog;
pub use catalog::{Retention, Tier};
use cursors::Cursors;
use functions::Functions;
use loaded::Loaded;
use profiler_model::time::UnixNanos;
use profiler_model::views::top::Table;
use profiler_model::{Block, Detail, Selection, Sink, Source};
use query::Query;
use recent::Recent;
pub use writer::Writer;

pub struct History {
    pub directory: PathBuf,
    state: Mutex<State>,
    has_changed: Condvar,
    cursors: Mutex<Cursors>,
    loaded: Loaded,
    /// The kernel frees it however the agent ends.
    _lock: Option<File>,
}

struct State {
    catalog: Catalog,
    recent: Recent,
    retention: Retention,
    /// The number of the block that is being written.
    in_hand: Option<u64>,
    /// Why nothing is being written.
    problem: Option<String>,
    is_closed: bool,
}

pub struct Status {
    /// Each with the time that it spans, and its bytes on disk.
    pub tiers: [(Tier, Option<Range<UnixNanos>>, u64); 3],
    pub retention: Retention,
    pub not_stored: u64,
    pub problems: Vec<String>,
}

fn create_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// `None` if the disk is too full even for the directory. The writer goes on trying.
fn lock_directory(path: &Path) -> Result<Option<File>> {
    let shown = path.display();
    let failed = |error| {
        anyhow!(
            "cannot keep history in {shown}: {error}; run with sudo, or choose another directory with --data-dir"
        )
    };
    let directory = match create_directory(path).and_then(|()| File::open(path)) {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            return Ok(None);
        }
        opened => opened.map_err(failed)?,
    };
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another agent keeps its history in {shown}; stop it, or choose another directory with --data-dir"
        ),
        locked => locked.map(|()| Some(directory)).map_err(|error| failed(error.into())),
    }
}

impl History {
    /// Nothing reaches the disk unless the writer is run.
    pub fn open(directory: &Path, retention: Retention) -> Result<(Arc<Self>, Writer)> {
        let lock = lock_directory(directory)?;
        let catalog =
            lock.as_ref().map(|_| Catalog::scan(directory)).transpose()?.unwrap_or_default();
        // Numbers go on rising even after all files are gone, since a cursor may outlive those.
        let cursors = Cursors::read(directory);
        let floor = cursors.furthest().max(UnixNanos::now().since(UnixNanos(0)) / 1_000_000);
        let last =
            Tier::ALL.into_iter().map(|tier| catalog.last_number(tier)).fold(floor, Ord::max);
        let state = State {
            catalog,
            recent: Recent::new(last + 1),
            retention,
            in_hand: None,
            problem: None,
            is_closed: false,
        };
        let history = Arc::new(Self {
            directory: directory.into(),
            state: state.into(),
            has_changed: Condvar::new(),
            cursors: cursors.into(),
            loaded: Loaded::default(),
            _lock: lock,
        });
        Ok((Arc::clone(&history), Writer::new(history)))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.lock())
    }

    /// It never waits for the disk.
    pub fn add(&self, block: Block) {
        let mut state = self.lock();
        let (before, in_hand) = (state.recent.next_number, state.in_hand);
        state.recent.add(block);
        if state.recent.next_number != before {
            let max_bytes = state.retention.budget.unwritten_bytes();
            state.recent.trim(in_hand, max_bytes);
            self.has_changed.notify_all();
        }
    }

    /// The writer stores what is left, and ends.
    pub fn close(&self) {
        self.update(|state| {
            state.recent.seal();
            state.is_closed = true;
        });
        self.has_changed.notify_all();
    }

    /// Returns `false` once the history is closed.
    fn wait_for_block(&self, seen: &mut u64) -> bool {
        let is_idle = |state: &mut State| state.recent.next_number == *seen && !state.is_closed;
        let state = self
            .has_changed
            .wait_while(self.lock(), is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        *seen = state.recent.next_number;
        !state.is_closed
    }

    pub fn set_retention(&self, retention: Retention) {
        self.lock().retention = retention;
    }

    pub fn status(&self) -> Status {
        let state = self.lock();
        let in_memory = state.recent.pieces().filter_map(|piece| piece.coverage.range.clone());
        let samples = in_memory
            .chain(state.catalog.range(Tier::Samples))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let range =
            |tier| if tier == Tier::Samples { samples.clone() } else { state.catalog.range(tier) };
        let unused = state.catalog.unused.iter().filter(|(path, _)| path.exists());
        Status {
            tiers: Tier::ALL.map(|tier| (tier, range(tier), state.catalog.bytes(tier))),
            retention: state.retention,
            not_stored: state.recent.not_stored,
            problems: state
                .problem
                .iter()
                .chain(unused.map(|(_, problem)| problem))
                .cloned()
                .collect(),
        }
    }

    /// Of the newest block that is complete. A cursor is such a number.
    pub fn last_number(&self) -> u64 {
        self.lock().recent.next_number - 1
    }

    pub fn cursors(&self) -> MutexGuard<'_, Cursors> {
        crate::lock(&self.cursors)
    }

    /// Gives a number to what has come since the last block.
    pub fn end_block(&self) {
        self.lock().recent.seal();
        self.has_changed.notify_all();
    }

    /// The end of what has come.
    pub fn newest(&self) -> Option<UnixNanos> {
        self.lock().recent.newest
    }

    /// Up to `most` of the next blocks that are still there. Files that end before `since` are passed over.
    pub fn blocks_after(
        &self,
        cursor: u64,
        since: UnixNanos,
        most: u64,
    ) -> Option<RangeInclusive<u64>> {
        let state = self.lock();
        let mut spans = state
            .catalog
            .spans(Tier::Samples)
            .map(|(_, span)| span)
            .chain(state.recent.sealed.iter().map(|block| &block.header.span));
        let first =
            spans.find(|span| span.last > cursor && span.range.end > since)?.first.max(cursor + 1);
        Some(first..=(first + most).min(state.recent.next_number) - 1)
    }

    /// The samples of these blocks, as far as they are still there.
    pub fn read_blocks(
        &self,
        numbers: RangeInclusive<u64>,
        selection: &Selection,
        detail: Detail,
        sink: Sink,
    ) -> Result<()> {
        let (steps, recent) = self.update(|state| {
            let sealed = state
                .recent
                .sealed
                .iter()
                .filter(|block| numbers.contains(&block.header.span.last));
            (
                plan::steps_by_number(&state.catalog, &numbers),
                Vec::from_iter(sealed.flat_map(|block| block.pieces.clone())),
            )
        });
        self.run(Query::new(selection, detail, sink)?, &steps, &recent)
    }

    /// The time in each function, in no order. The selection must not look at stacks.
    pub fn functions(&self, selection: &Selection) -> Result<Table> {
        let (steps, recent) = self.plan(selection, Detail::Functions);
        let mut functions = Functions::new(selection)?;
        for step in &steps {
            functions.read_file(step, &self.loaded).map_err(|error| self.failed(step, &error))?;
        }
        functions.finish(&recent)
    }

    /// A slow reader must not hold the lock, so it gets all that it needs at once.
    fn plan(&self, selection: &Selection, detail: Detail) -> (Vec<plan::Step>, Vec<Arc<Block>>) {
        let state = self.lock();
        (plan::steps(&state.catalog, selection, detail), state.recent.pieces().cloned().collect())
    }

    fn failed(&self, step: &plan::Step, error: &anyhow::Error) -> anyhow::Error {
        anyhow!(self.lock().catalog.failed(&step.path, error))
    }

    fn run(&self, mut query: Query, steps: &[plan::Step], recent: &[Arc<Block>]) -> Result<()> {
        for step in steps {
            match query.read_file(step, &self.loaded) {
                Err(error) if !query.sink_has_failed => return Err(self.failed(step, &error)),
                result => result?,
            }
        }
        query.finish(recent)
    }
}

impl Source for History {
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()> {
        let (steps, recent) = self.plan(selection, detail);
        self.run(Query::new(selection, detail, sink)?, &steps, &recent)
    }
}
