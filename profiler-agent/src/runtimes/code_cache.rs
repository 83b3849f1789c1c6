//! Remembers what has been read about the functions of all runtimes, under one cap.

use std::sync::Arc;

use lru::LruCache;
use profiler_model::Line;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::frames::{FrameNames, NamedFrame};
use super::interface::{Code, SampledFrame};
use super::memory::{self, ALLOWANCE, TargetMemory};
use super::readers::AttachedProcess;
use crate::ageing::Aged;
use crate::ids::{Pid, Tid};
use crate::processes::Location;

const ENTRY_BYTES: usize = 160;

type Key = (u64, [u64; 3]);

pub struct CodeCache {
    codes: LruCache<Key, Aged<Code>, FxBuildHasher>,
    bytes: usize,
    max_bytes: usize,
    /// These two are for the batch in hand.
    tried: FxHashSet<Key>,
    allowances: FxHashMap<Pid, u64>,
}

fn key(process: &AttachedProcess, frame: &SampledFrame) -> Key {
    (process.id, process.reader.key(frame))
}

impl CodeCache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            codes: LruCache::unbounded_with_hasher(FxBuildHasher),
            bytes: 0,
            max_bytes,
            tried: FxHashSet::default(),
            allowances: FxHashMap::default(),
        }
    }

    /// Reads all that one stack lacks in one go.
    pub fn read(
        &mut self,
        thread: (Pid, Tid),
        process: &AttachedProcess,
        frames: impl Iterator<Item = SampledFrame>,
    ) {
        let shown = frames.filter(|sampled| sampled.frame.address() != 0);
        let missing = Vec::from_iter(
            shown
                .map(|frame| (key(process, &frame), frame))
                .filter(|(key, _)| !self.codes.contains(key) && self.tried.insert(*key)),
        );
        if missing.is_empty() {
            return;
        }
        let reader = Arc::clone(&process.reader);
        let read = move |memory: &TargetMemory| {
            Vec::from_iter(
                missing.iter().filter_map(|(key, frame)| Some((*key, reader.read(frame, memory)?))),
            )
        };
        let allowance = self.allowances.entry(thread.0).or_insert(ALLOWANCE);
        for (key, code) in memory::inspect(thread, allowance, read).into_iter().flatten() {
            self.bytes += ENTRY_BYTES + code.bytes();
            self.codes.put(key, code.into());
            self.tried.remove(&key);
        }
        while self.bytes > self.max_bytes {
            self.drop_oldest();
        }
    }

    /// Appends the frame's functions, the innermost first. `None` if they could not be read.
    pub fn append(
        &mut self,
        process: &AttachedProcess,
        sampled: &SampledFrame,
        names: &mut FrameNames,
        into: &mut Vec<Location>,
    ) -> Option<()> {
        if sampled.frame.address() != 0 {
            let code = self.codes.get(&key(process, sampled))?.get();
            let mut innermost = process.reader.line(code, &sampled.frame);
            into.extend(code.functions.iter().map(|function| {
                let line =
                    Line { line: innermost.take().unwrap_or(function.line), ..function.clone() };
                names.locate(NamedFrame::of(process.language, Some(line)))
            }));
        }
        Some(())
    }

    pub fn end_batch(&mut self) {
        self.tried.clear();
        self.allowances.clear();
    }

    /// See [`crate::ageing`].
    pub fn forget_unused(&mut self) {
        // The unused ones are the oldest.
        let unused = self.codes.iter().filter(|(_, code)| !code.survives_sweep()).count();
        (0..unused).for_each(|_| self.drop_oldest());
    }

    fn drop_oldest(&mut self) {
        self.bytes -= self.codes.pop_lru().map_or(0, |(_, code)| ENTRY_BYTES + code.peek().bytes());
    }
}
