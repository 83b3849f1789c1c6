//! The agent's own unwind tables: compiled when a walk first needs one, and kept under a cap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::Compiler;
use super::compile::Compiled;
use super::table::Table;
use crate::binaries::worker::Worker;
use crate::binaries::{Binaries, Binary, BinaryId};

/// What an entry is charged beside its table, so that failures are bounded too.
const ENTRY_BYTES: usize = 256;
/// A failure may have been for want of memory or time.
const RETRY_AFTER: Duration = Duration::from_secs(600);
const KEEP_WORKER: Duration = Duration::from_secs(2);

pub struct Tables {
    binaries: Arc<Binaries>,
    worker: Worker<Compiler>,
    last_compiled: Instant,
    /// Each file's table, or when it gave none.
    compiled: LruCache<BinaryId, Result<Compiled, Instant>, rustc_hash::FxBuildHasher>,
    bytes: usize,
    max_bytes: usize,
}

fn charge(entry: &Result<Compiled, Instant>) -> usize {
    ENTRY_BYTES + entry.as_ref().map_or(0, |compiled| compiled.table.bytes())
}

impl Tables {
    pub fn new(binaries: Arc<Binaries>, max_bytes: usize) -> Self {
        let compiled = LruCache::unbounded_with_hasher(Default::default());
        Self {
            binaries,
            worker: Worker::default(),
            last_compiled: Instant::now(),
            compiled,
            bytes: 0,
            max_bytes,
        }
    }

    pub fn get(&mut self, binary: &Binary) -> Option<&Compiled> {
        let is_due = |entry: &Result<_, Instant>| {
            entry.as_ref().is_err_and(|failed| failed.elapsed() > RETRY_AFTER)
        };
        if self.compiled.peek(&binary.id).is_none_or(is_due) {
            // A file that cannot be reached now may be, through another process.
            let file = self.binaries.open(binary)?;
            let table = self.worker.ask(&(), Some(&file));
            let table = table
                .inspect_err(
                    |error| tracing::debug!(path = ?binary.path, "no unwind table: {error:#}"),
                )
                .map_err(|_| Instant::now());
            self.last_compiled = Instant::now();
            self.shrink_to(4 * self.max_bytes);
            self.bytes += charge(&table);
            self.bytes -= self.compiled.put(binary.id, table).as_ref().map_or(0, charge);
        }
        self.compiled.get(&binary.id)?.as_ref().ok()
    }

    pub fn known(&self, id: BinaryId) -> Option<&Table> {
        Some(&self.compiled.peek(&id)?.as_ref().ok()?.table)
    }

    fn shrink_to(&mut self, bytes: usize) {
        // One huge program and its libraries stay, or they would be compiled again and again.
        const ALWAYS_KEPT: usize = 4;
        while self.bytes > bytes && self.compiled.len() > ALWAYS_KEPT {
            self.bytes -= self.compiled.pop_lru().map_or(0, |(_, entry)| charge(&entry));
        }
    }

    /// Called between batches, so that the files of one stack do not push each other out.
    pub fn trim(&mut self) {
        self.shrink_to(self.max_bytes);
        if self.last_compiled.elapsed() > KEEP_WORKER {
            self.worker.stop();
        }
    }
}
