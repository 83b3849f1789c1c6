//! Remembers what has been read about the functions of all runtimes, under one cap.

use std::slice::from_ref;
use std::sync::Arc;

use lru::LruCache;
use profiler_model::Line;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::compilations::Compilations;
use super::frames::{FrameNames, NamedFrame};
use super::interface::{Code, SampledFrame, SampledStack};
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
    compilations: Compilations,
    /// These two are for the batch in hand.
    tried: FxHashSet<Key>,
    allowances: FxHashMap<Pid, u64>,
}

fn key(process: &AttachedProcess, frame: &SampledFrame) -> Key {
    (process.id, process.reader.key(frame))
}

fn size(code: &Code) -> usize {
    ENTRY_BYTES + code.bytes()
}

impl CodeCache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            codes: LruCache::unbounded_with_hasher(FxBuildHasher),
            bytes: 0,
            max_bytes,
            compilations: Compilations::default(),
            tried: FxHashSet::default(),
            allowances: FxHashMap::default(),
        }
    }

    /// Forgets the inlined functions of code that had been replaced before the sample, so that they are read again.
    pub fn drop_replaced(
        &mut self,
        stack: &SampledStack,
        process: &AttachedProcess,
        frames: impl Iterator<Item = SampledFrame>,
    ) {
        let inlined = Vec::from_iter(frames.filter_map(|frame| {
            let key = key(process, &frame);
            Some((key, self.codes.peek(&key)?.peek().compilation?))
        }));
        self.compilations.update(stack, process, inlined.iter().map(|(_, it)| *it));
        for (key, compilation) in inlined {
            let replaced = self.compilations.replaced_by(process, Some(compilation));
            if replaced.is_some_and(|time| time < stack.time) {
                self.bytes -= self.codes.pop(&key).map_or(0, |code| size(code.peek()));
            }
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
            self.bytes += size(&code);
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
            // Of code that has been replaced, only the function that was compiled is certain.
            let (functions, mut innermost) =
                match self.compilations.replaced_by(process, code.compilation) {
                    Some(_) => {
                        code.functions.last().map(|own| (from_ref(own), Some(own.start_line)))?
                    }
                    None => (&code.functions[..], process.reader.line(code, &sampled.frame)),
                };
            into.extend(functions.iter().map(|function| {
                let line =
                    Line { line: innermost.take().unwrap_or(function.line), ..function.clone() };
                names.locate(NamedFrame::of(process.language, Some(line)))
            }));
        }
        Some(())
    }

    pub fn end_batch(&mut self) {
        self.compilations.end_batch();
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
        self.bytes -= self.codes.pop_lru().map_or(0, |(_, code)| size(code.peek()));
    }
}
