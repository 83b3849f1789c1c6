//! The agent's own unwind tables: compiled when a walk first needs one, and kept under a cap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::FxHashSet;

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

struct Entry {
    /// The file's table, or when it gave none.
    compiled: Result<Compiled, Instant>,
    was_used: bool,
}

impl Entry {
    fn charge(&self) -> usize {
        ENTRY_BYTES + self.compiled.as_ref().map_or(0, |compiled| compiled.table.bytes())
    }

    fn is_due(&self) -> bool {
        self.compiled.as_ref().is_err_and(|failed| failed.elapsed() > RETRY_AFTER)
    }
}

pub struct Tables {
    binaries: Arc<Binaries>,
    worker: Worker<Compiler>,
    last_compiled: Instant,
    entries: LruCache<BinaryId, Entry, rustc_hash::FxBuildHasher>,
    bytes: usize,
    max_bytes: usize,
}

impl Tables {
    pub fn new(binaries: Arc<Binaries>, max_bytes: usize) -> Self {
        Self {
            binaries,
            worker: Worker::default(),
            last_compiled: Instant::now(),
            entries: LruCache::unbounded_with_hasher(Default::default()),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn get(&mut self, binary: &Binary) -> Option<&Compiled> {
        if self.entries.peek(&binary.id).is_none_or(Entry::is_due) {
            // A file that cannot be reached now may be, through another process.
            let file = self.binaries.open(binary)?;
            let table = self.worker.ask(&(), Some(&file));
            let compiled = table
                .inspect_err(
                    |error| tracing::debug!(path = ?binary.path, "no unwind table: {error:#}"),
                )
                .map_err(|_| Instant::now());
            self.last_compiled = Instant::now();
            self.shrink_to(4 * self.max_bytes);
            self.put(binary.id, compiled);
        }
        let entry = self.entries.get_mut(&binary.id)?;
        entry.was_used = true;
        entry.compiled.as_ref().ok()
    }

    fn put(&mut self, id: BinaryId, compiled: Result<Compiled, Instant>) {
        let entry = Entry { compiled, was_used: true };
        self.bytes += entry.charge();
        self.bytes -= self.entries.put(id, entry).map_or(0, |entry| entry.charge());
    }

    /// Drops the tables that no walk has needed since the last call, unless the kernel uses them.
    pub fn forget_unused(&mut self, in_kernel: &FxHashSet<u32>) {
        let unused = Vec::from_iter(self.entries.iter_mut().filter_map(|(id, entry)| {
            (!std::mem::take(&mut entry.was_used) && !in_kernel.contains(&id.0)).then_some(*id)
        }));
        for id in unused {
            self.bytes -= self.entries.pop(&id).map_or(0, |entry| entry.charge());
        }
    }

    pub fn known(&self, id: BinaryId) -> Option<&Table> {
        Some(&self.entries.peek(&id)?.compiled.as_ref().ok()?.table)
    }

    fn shrink_to(&mut self, bytes: usize) {
        // One huge program and its libraries stay, or they would be compiled again and again.
        const ALWAYS_KEPT: usize = 4;
        while self.bytes > bytes && self.entries.len() > ALWAYS_KEPT {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, entry)| entry.charge());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_stays_while_the_agent_or_the_kernel_walks_with_it() {
        let binaries = Arc::<Binaries>::default();
        let (walked, mut tables) = (binaries.vdso(), Tables::new(binaries, usize::MAX));
        let ids = [walked.id, BinaryId(20), BinaryId(30)];
        for id in ids {
            tables.put(id, Ok(Compiled { table: Table::build(Vec::new()).unwrap(), python: None }));
        }
        let bytes = tables.bytes;
        for _ in 0..2 {
            tables.get(&walked).unwrap();
            tables.forget_unused(&FxHashSet::from_iter([20]));
        }
        assert_eq!(ids.map(|id| tables.known(id).is_some()), [true, true, false]);
        assert_eq!(tables.bytes, bytes / 3 * 2);
    }
}
