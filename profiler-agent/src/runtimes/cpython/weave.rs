//! Puts Python frames into a native stack, in place of the evaluation function that runs them.

use std::sync::Arc;

use lru::LruCache;
use profiler_common::python::PythonFrame;
use profiler_model::FrameKind;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Build;
use super::code::Code;
use crate::binaries::BinaryId;
use crate::events::{Sample, UserStack};
use crate::kernel::memory;
use crate::processes::Location;
use crate::runtimes::{Named, Names};

const ENTRY_BYTES: usize = 160;
/// How many code objects one process may have read in a batch, so that it cannot stall the others.
const READS_PER_BATCH: u32 = 4096;
/// A read that fails is not cached, and may have copied much.
const FAILURE_COST: u32 = 8;

/// The process by pid and start time, and the code object.
type Key = (u32, u64, u64, u32);

pub struct Python {
    /// The files that are interpreters. Few ever are.
    builds: LruCache<BinaryId, Arc<Build>, FxBuildHasher>,
    /// Each with whether it was used lately.
    codes: LruCache<Key, (Code, bool)>,
    bytes: usize,
    max_bytes: usize,
    reads: FxHashMap<u32, u32>,
}

impl Python {
    pub fn new(max_bytes: usize) -> Self {
        let builds = LruCache::with_hasher(
            std::num::NonZero::new(256).expect("it is not zero"),
            FxBuildHasher,
        );
        Self {
            builds,
            codes: LruCache::unbounded(),
            bytes: 0,
            max_bytes,
            reads: FxHashMap::default(),
        }
    }

    pub fn learn(&mut self, binary: BinaryId, build: &Arc<Build>) {
        self.builds.get_or_insert(binary, || Arc::clone(build));
    }

    pub fn end_batch(&mut self) {
        self.reads.clear();
    }

    /// Drops the code objects that no sample has had since the last call.
    pub fn forget_unused(&mut self) {
        while self.codes.peek_lru().is_some_and(|(_, (_, was_used))| !was_used) {
            self.drop_oldest();
        }
        self.codes.iter_mut().for_each(|(_, (_, was_used))| *was_used = false);
    }

    fn drop_oldest(&mut self) {
        self.bytes -= self.codes.pop_lru().map_or(0, |(_, (code, _))| ENTRY_BYTES + code.bytes());
    }

    /// `frames` are the native ones, leaf first, and `is_whole` says whether they reach the root.
    pub fn weave(
        &mut self,
        sample: &Sample,
        stack: &UserStack,
        is_whole: bool,
        frames: Vec<Location>,
        names: &mut Names,
    ) -> Vec<Location> {
        let mut minor = None;
        let mut evaluates = |location: &Location| match location {
            Location::File { binary, offset } => self.builds.get(binary).is_some_and(|build| {
                minor = Some(build.minor);
                build.evaluates_at(*offset)
            }),
            _ => false,
        };
        let is_evaluation = Vec::from_iter(frames.iter().map(&mut evaluates));
        let Some(minor) = minor else { return frames };
        let groups = Vec::from_iter(
            stack.python.split_inclusive(|frame| frame.position & PythonFrame::ENTRY != 0),
        );
        // The innermost call may not have pushed its frame yet, or may have popped it already.
        let calls = is_evaluation.iter().filter(|found| **found).count();
        let mut without_group =
            if is_whole && !stack.python_is_cut { calls.saturating_sub(groups.len()) } else { 0 };

        let mut groups = groups.into_iter();
        let mut woven = Vec::new();
        let mut add = |group: &[PythonFrame], woven: &mut Vec<Location>| {
            woven.extend(
                group
                    .iter()
                    .filter(|frame| frame.code != 0)
                    .map(|frame| names.locate(self.name(sample, stack, minor, frame))),
            );
        };
        for (location, is_evaluation) in frames.into_iter().zip(is_evaluation) {
            let is_next = is_evaluation && without_group == 0;
            without_group = without_group.saturating_sub(is_evaluation.into());
            match is_next.then(|| groups.next()).flatten() {
                Some(group) => add(group, &mut woven),
                None => woven.push(location),
            }
        }
        // Where the native walk stopped short, these are still the callers.
        if !is_whole {
            groups.for_each(|group| add(group, &mut woven));
        }
        woven
    }

    fn name(
        &mut self,
        sample: &Sample,
        stack: &UserStack,
        minor: u8,
        frame: &PythonFrame,
    ) -> Named {
        let key = (sample.pid, stack.image.start_time_ns, frame.code, frame.fingerprint);
        if !self.codes.contains(&key) {
            self.read(key, sample, minor, frame);
        }
        Named {
            kind: FrameKind::Interpreted,
            runtime: "[python]",
            line: self.codes.get_mut(&key).map(|(code, was_used)| {
                *was_used = true;
                code.line(frame)
            }),
            address: 0,
        }
    }

    fn read(&mut self, key: Key, sample: &Sample, minor: u8, frame: &PythonFrame) {
        let reads = self.reads.entry(sample.pid).or_default();
        *reads += 1;
        let (pid, tid, frame) = (sample.pid, sample.tid, *frame);
        let read = move |address, into: &mut [u8]| {
            [pid, tid].into_iter().any(|id| memory::read_process(id, address, into))
        };
        let code = || crate::blocking::inspect(pid, move || Code::read(&read, minor, &frame));
        let Some(code) = (*reads <= READS_PER_BATCH).then(code).flatten() else {
            *reads = reads.saturating_add(FAILURE_COST);
            return;
        };
        // A large object counts as many reads.
        *reads += code.bytes() as u32 / 4096;
        self.bytes += ENTRY_BYTES + code.bytes();
        self.codes.put(key, (code, true));
        while self.bytes > self.max_bytes {
            self.drop_oldest();
        }
    }
}
