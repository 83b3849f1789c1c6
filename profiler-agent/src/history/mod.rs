//! The samples that can be queried: the last seconds in memory, and the rest in SQLite files.
//!
//! `docs/history.md` describes the tiers and the files.

mod blocks;
mod catalog;
mod convert;
mod cursors;
mod database;
mod dictionary;
mod directory;
mod files;
mod flame_graph;
mod line_table;
mod loaded;
mod plan;
mod query;
mod ranking;
mod recent;
mod rollup;
mod rollup_queue;
mod rows;
mod scan;
mod stalls;
mod tallies;
#[cfg(test)]
mod tests;
mod traits;
mod translate;
mod writer;

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use catalog::Catalog;
pub use catalog::{Retention, Tier};
use cursors::Cursors;
use flame_graph::FlameGraph;
use loaded::Loaded;
use profiler_model::time::{UnixNanos, hull};
use profiler_model::views::top::{Grouping, Question, Ranking};
use profiler_model::views::tree::Shape;
use profiler_model::{Block, ByKind, Detail, Selection, Sink, Source};
use query::Query;
use ranking::Ranker;
use recent::Recent;
pub use writer::Writer;

/// For this long the status tells of files that something else has removed.
const SHOW_LOSS: Duration = Duration::from_hours(1);

pub struct History {
    pub directory: PathBuf,
    /// Collection takes this lock, so nobody calls the file system while holding it.
    state: Mutex<State>,
    has_changed: Condvar,
    pub cursors: Cursors,
    loaded: Loaded,
    /// After the start, only the writer uses it.
    directory_lock: Mutex<directory::Lock>,
}

struct State {
    catalog: Catalog,
    recent: Recent,
    retention: Retention,
    /// The number of the block that is being written.
    in_hand: Option<u64>,
    /// Why nothing is being written.
    problem: Option<String>,
    /// What something else has removed, and when that was noticed.
    losses: VecDeque<(Instant, String)>,
    is_closed: bool,
}

pub struct Status {
    /// Each with the time that it spans, and its bytes on disk.
    pub tiers: [(Tier, Option<Range<UnixNanos>>, u64); 3],
    pub retention: Retention,
    pub not_stored: u64,
    pub problems: Vec<String>,
}

impl History {
    /// Nothing reaches the disk unless the writer is run.
    pub fn open(directory: &Path, retention: Retention) -> Result<(Arc<Self>, Writer)> {
        let mut lock = directory::Lock::default();
        // If the disk is too full even for the directory, the writer goes on trying.
        let exists =
            lock.take(directory, "run with sudo, or choose another directory with --data-dir")?;
        let state = State {
            catalog: Catalog::default(),
            recent: Recent::new(1),
            retention,
            in_hand: None,
            problem: None,
            losses: VecDeque::new(),
            is_closed: false,
        };
        let history = Arc::new(Self {
            directory: directory.into(),
            state: state.into(),
            has_changed: Condvar::new(),
            cursors: Cursors::read(directory),
            loaded: Loaded::default(),
            directory_lock: lock.into(),
        });
        if exists {
            history.find_files()?;
        }
        // Numbers go on rising even after all files are gone, since a cursor may outlive those.
        let floor =
            history.cursors.furthest().max(UnixNanos::now().since(UnixNanos(0)) / 1_000_000);
        history.update(|state| {
            let lasts = Tier::ALL.map(|tier| state.catalog.last_number(tier));
            state.recent = Recent::new(lasts.into_iter().fold(floor, Ord::max) + 1);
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
        let max_bytes = state.retention.budget.unwritten_bytes();
        // Trimming spares up to three blocks, and a fourth is open.
        state.recent.add(block, max_bytes / 4);
        state.recent.trim(in_hand, max_bytes);
        if state.recent.next_number != before {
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
        let samples = hull(in_memory.chain(state.catalog.range(Tier::Samples)));
        let range =
            |tier| if tier == Tier::Samples { samples.clone() } else { state.catalog.range(tier) };
        let losses = state.losses.iter().filter(|(noticed, _)| noticed.elapsed() < SHOW_LOSS);
        Status {
            tiers: Tier::ALL.map(|tier| (tier, range(tier), state.catalog.bytes(tier))),
            retention: state.retention,
            not_stored: state.recent.not_stored.iter().sum(),
            problems: state
                .problem
                .iter()
                .chain(losses.map(|(_, loss)| loss))
                .chain(state.catalog.unused.values())
                .cloned()
                .collect(),
        }
    }

    /// The samples that left memory without reaching the disk, by `Kind as usize`. Once the writer
    /// has ended, they include all that it could not write.
    pub fn not_stored(&self) -> ByKind<u64> {
        self.lock().recent.not_stored
    }

    /// The samples that are in memory and not on disk now, by `Kind as usize`.
    pub fn unwritten(&self) -> ByKind<u64> {
        self.lock().recent.unwritten()
    }

    /// The CPU samples that this run of the agent has put in the blocks up to that one, whether or
    /// not they are still there. A reader tells from this how many it has missed.
    pub fn cpu_samples_through(&self, number: u64) -> u64 {
        self.lock().recent.cpu_samples_through(number)
    }

    /// Runs `work`, which uses the history's files. A stage that stalls in it names the disk.
    pub fn on_disk<T>(&self, work: impl FnOnce() -> T) -> T {
        crate::health::progress();
        let what = format!("the disk under {}", self.directory.display());
        let result = crate::health::waiting_for(what, work);
        crate::health::idle();
        result
    }

    /// Of the newest block that is complete. A cursor is such a number.
    pub fn last_number(&self) -> u64 {
        self.lock().recent.next_number - 1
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

    /// Returns the table of `top`, and the flame graph too if a shape is given and it is not too large.
    pub fn rank(
        &self,
        selection: &Selection,
        question: Question,
        graph: Option<Shape>,
    ) -> Result<Ranking> {
        let (steps, recent) = self.plan(selection, question.grouping.needs());
        let failed = |step: &plan::Step, error| anyhow!(self.failed(&step.path, &error));
        let has_frames =
            matches!(question.grouping, Grouping::Function | Grouping::Line | Grouping::File);
        if let Some(shape) = graph.filter(|_| has_frames) {
            let mut graph = FlameGraph::new(selection, question, shape)?;
            for step in &steps {
                graph.read_file(step, &self.loaded).map_err(|error| failed(step, error))?;
            }
            if let Some(table) = graph.finish(&recent)? {
                return Ok(table);
            }
        }
        let mut ranker = Ranker::new(selection, question)?;
        for step in &steps {
            ranker.read_file(step, &self.loaded).map_err(|error| failed(step, error))?;
            ranker.check_size()?;
        }
        ranker.finish(&recent)
    }

    /// A slow reader must not hold the lock, so it gets all that it needs at once.
    fn plan(&self, selection: &Selection, detail: Detail) -> (Vec<plan::Step>, Vec<Arc<Block>>) {
        let state = self.lock();
        (plan::steps(&state.catalog, selection, detail), state.recent.pieces().cloned().collect())
    }

    fn run(&self, mut query: Query, steps: &[plan::Step], recent: &[Arc<Block>]) -> Result<()> {
        for step in steps {
            match query.read_file(step, &self.loaded) {
                Err(error) if !query.sink_has_failed => {
                    return Err(anyhow!(self.failed(&step.path, &error)));
                }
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
