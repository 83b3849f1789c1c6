//! The agent's own unwind tables: compiled when a walk first needs one, and kept under a cap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Compiler;
use super::compile::{Compiled, Wanted};
use crate::ageing::Aged;
use crate::binaries::worker::Worker;
use crate::binaries::{Binaries, Binary, BinaryId, Failure, Retries};
use crate::runtimes::Recognition;

/// What an entry is charged beside its table.
const ENTRY_BYTES: usize = 256;
const KEEP_WORKER: Duration = Duration::from_secs(2);
/// A table that was needed this recently is not pushed out, or large ones would be compiled in turn
/// without end.
const IN_USE: Duration = Duration::from_secs(10);

struct Entry {
    compiled: Aged<Compiled>,
    used: Instant,
}

impl Entry {
    fn charge(&self) -> usize {
        ENTRY_BYTES + self.compiled.peek().table.bytes()
    }
}

/// The tables that fit under the cap.
struct Cache {
    entries: LruCache<BinaryId, Entry, rustc_hash::FxBuildHasher>,
    bytes: usize,
    max_bytes: usize,
}

impl Cache {
    /// Drops the oldest tables, as far as they are not in use. Returns whether that was enough.
    fn shrink_to(&mut self, bytes: usize, now: Instant) -> bool {
        while self.bytes > bytes
            && self.entries.peek_lru().is_some_and(|(_, entry)| now - entry.used >= IN_USE)
        {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, entry)| entry.charge());
        }
        self.bytes <= bytes
    }

    fn put(&mut self, id: BinaryId, compiled: Compiled, now: Instant) -> Result<(), Failure> {
        let entry = Entry { compiled: compiled.into(), used: now };
        let others = self.max_bytes.checked_sub(entry.charge());
        // A small table is quick to compile again, so it may also push out one that is in use.
        let later = if entry.charge() < self.max_bytes / 16 { now + IN_USE } else { now };
        if !others.is_some_and(|others| self.shrink_to(others, later)) {
            return Err(Failure::Refused(
                "its table does not fit within max_memory beside those in use".into(),
            ));
        }
        self.bytes += entry.charge();
        self.entries.put(id, entry);
        Ok(())
    }
}

struct Parser {
    binaries: Arc<Binaries>,
    worker: Worker<Compiler>,
    last_asked: Instant,
}

impl Parser {
    fn ask(&mut self, binary: &Arc<Binary>, wanted: Wanted) -> Result<Compiled, Failure> {
        let file = self.binaries.handle(binary).ok_or(Failure::OutOfReach)?;
        let compiled = self.worker.ask(&wanted, Some(&file));
        self.last_asked = Instant::now();
        compiled
    }
}

pub struct TableCache {
    parser: Parser,
    retries: Retries,
    cache: Cache,
    /// The files that have been recognised, and have no table yet.
    recognised: FxHashMap<BinaryId, Option<Recognition>>,
    /// When the batch in hand began. It spares a look at the clock for each frame.
    now: Instant,
}

impl TableCache {
    pub fn new(binaries: Arc<Binaries>, max_bytes: usize) -> Self {
        Self {
            parser: Parser { binaries, worker: Worker::default(), last_asked: Instant::now() },
            retries: Retries::new("unwind table"),
            cache: Cache {
                entries: LruCache::unbounded_with_hasher(Default::default()),
                bytes: 0,
                max_bytes,
            },
            recognised: FxHashMap::default(),
            now: Instant::now(),
        }
    }

    pub fn get(&self, id: BinaryId) -> Option<&Compiled> {
        Some(self.cache.entries.peek(&id)?.compiled.peek())
    }

    /// Notes that a walk has needed the table.
    pub fn mark_used(&mut self, id: BinaryId) -> Option<&Compiled> {
        let entry = self.cache.entries.get_mut(&id)?;
        entry.used = self.now;
        Some(entry.compiled.get())
    }

    pub fn can_load(&self, binary: &Binary) -> bool {
        binary.is_reachable() && self.retry_at(binary.id).is_none()
    }

    /// When to try a file again whose table could not be had.
    pub fn retry_at(&self, id: BinaryId) -> Option<Instant> {
        self.retries.rests_until(id)
    }

    pub fn load(&mut self, binary: &Arc<Binary>) {
        self.retries.attempt(binary, || {
            let known = self.recognised.remove(&binary.id);
            let wanted = Wanted { table: true, runtime: known.is_none() };
            let Compiled { table, runtime } = self.parser.ask(binary, wanted)?;
            self.cache.put(
                binary.id,
                Compiled { table, runtime: known.unwrap_or(runtime) },
                self.now,
            )
        });
    }

    /// Tells which runtime the file is. That is far quicker than compiling its table.
    pub fn recognise(&mut self, binary: &Arc<Binary>) -> Option<Recognition> {
        if let Some(compiled) = self.get(binary.id) {
            return compiled.runtime.clone();
        }
        if !self.recognised.contains_key(&binary.id) {
            // A success here would end the rest of a file whose table makes the parser fail.
            (!self.retries.has_failed(binary.id)).then_some(())?;
            let ask = || self.parser.ask(binary, Wanted { table: false, runtime: true });
            let runtime = self.retries.attempt(binary, ask)?.runtime;
            self.recognised.insert(binary.id, runtime);
        }
        self.recognised[&binary.id].clone()
    }

    /// Drops the tables that no walk has needed since the last call, unless the kernel uses them.
    pub fn forget_unused(&mut self, in_kernel: &FxHashSet<u32>) {
        self.recognised.clear();
        let Cache { entries, bytes, .. } = &mut self.cache;
        let unused = entries
            .iter()
            .filter(|(id, entry)| !entry.compiled.survives_sweep() && !in_kernel.contains(&id.0));
        for id in Vec::from_iter(unused.map(|(id, _)| *id)) {
            *bytes -= entries.pop(&id).map_or(0, |entry| entry.charge());
        }
    }

    /// Between batches, tables that are not in use may take only a third of the cap.
    pub fn end_batch(&mut self) {
        // One huge program and its libraries stay, or they would be compiled again and again.
        const ALWAYS_KEPT: usize = 4;
        self.now = Instant::now();
        if self.cache.entries.len() > ALWAYS_KEPT {
            self.cache.shrink_to(self.cache.max_bytes / 3, self.now);
        }
        if self.parser.last_asked.elapsed() > KEEP_WORKER {
            self.parser.worker.stop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::table::UnwindTable;

    fn compiled() -> Compiled {
        Compiled { table: UnwindTable::build(Vec::new()).unwrap(), runtime: None }
    }

    #[test]
    fn a_table_stays_while_the_agent_or_the_kernel_walks_with_it() {
        let binaries = Arc::<Binaries>::default();
        let (walked, mut tables) = (binaries.vdso(), TableCache::new(binaries, usize::MAX));
        let ids = [walked.id, BinaryId(20), BinaryId(30)];
        for id in ids {
            tables.cache.put(id, compiled(), tables.now).unwrap();
        }
        let bytes = tables.cache.bytes;
        for _ in 0..2 {
            tables.mark_used(walked.id).unwrap();
            tables.forget_unused(&FxHashSet::from_iter([20]));
        }
        assert_eq!(ids.map(|id| tables.get(id).is_some()), [true, true, false]);
        assert_eq!(tables.cache.bytes, bytes / 3 * 2);
    }

    #[test]
    fn large_tables_never_pass_the_cap_and_do_not_push_out_those_in_use() {
        let charge = Entry { compiled: compiled().into(), used: Instant::now() }.charge();
        let TableCache { mut cache, now, .. } = TableCache::new(Arc::default(), 2 * charge);
        let fits = [1, 2, 3, 4].map(|id| cache.put(BinaryId(id), compiled(), now).is_ok());
        assert_eq!(fits, [true, true, false, false]);
        assert!(cache.put(BinaryId(3), compiled(), now + IN_USE).is_ok());
        assert_eq!(cache.bytes, 2 * charge);
    }
}
