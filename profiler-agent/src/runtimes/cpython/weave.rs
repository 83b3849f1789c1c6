//! Puts Python frames into a native stack, in place of the evaluation function that runs them.

use lru::LruCache;
use profiler_common::runtimes::Attachment;
use profiler_common::runtimes::cpython::PythonFrame;
use profiler_model::FrameKind;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::binary::Build;
use super::code::Code;
use crate::ageing::Aged;
use crate::binaries::BinaryId;
use crate::ids::Pid;
use crate::processes::Location;
use crate::runtimes::{FrameNamer, FrameNames, NamedFrame, SampledStack};
use crate::sys::memory;

pub const MODULE: &str = "[python]";
const ENTRY_BYTES: usize = 160;
/// How many code objects one process may have read in a batch, so that it cannot stall the others.
const READS_PER_BATCH: u32 = 4096;
/// A read that fails is not cached, and may have copied much.
const FAILURE_COST: u32 = 8;

/// The process by pid and start time, and the code object.
type Key = (Pid, u64, u64, u32);

pub struct Python {
    /// The files that are interpreters. Few ever are.
    builds: LruCache<BinaryId, Build, FxBuildHasher>,
    codes: LruCache<Key, Aged<Code>>,
    bytes: usize,
    max_bytes: usize,
    reads: FxHashMap<Pid, u32>,
}

impl FrameNamer for Python {
    fn attach(&mut self, binary: BinaryId, facts: &[u8], bias: u64) -> Option<Attachment> {
        let build = self.builds.try_get_or_insert(binary, || postcard::from_bytes(facts)).ok()?;
        build.interpreter(bias).map(Into::into)
    }

    fn name_frames(
        &mut self,
        stack: &SampledStack,
        locations: &mut Vec<Location>,
        first: usize,
        names: &mut FrameNames,
    ) {
        let own = Vec::from_iter(stack.runtime_frames.iter().filter_map(PythonFrame::of));
        if !own.is_empty() {
            let woven = self.weave(stack, &own, locations.split_off(first), names);
            locations.extend(woven);
        }
    }

    fn end_batch(&mut self) {
        self.reads.clear();
    }

    fn forget_unused(&mut self) {
        // The unused ones are the oldest.
        let unused = self.codes.iter().filter(|(_, code)| !code.survives_sweep()).count();
        (0..unused).for_each(|_| self.drop_oldest());
    }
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

    fn drop_oldest(&mut self) {
        self.bytes -= self.codes.pop_lru().map_or(0, |(_, code)| ENTRY_BYTES + code.peek().bytes());
    }

    /// `frames` are the native ones. Both lists are leaf first.
    fn weave(
        &mut self,
        stack: &SampledStack,
        own: &[PythonFrame],
        frames: Vec<Location>,
        names: &mut FrameNames,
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
        let groups =
            Vec::from_iter(own.split_inclusive(|frame| frame.position & PythonFrame::ENTRY != 0));
        // The innermost call may not have pushed its frame yet, or may have popped it already.
        let calls = is_evaluation.iter().filter(|found| **found).count();
        let mut without_group = if stack.is_whole && !stack.has_more_runtime_frames {
            calls.saturating_sub(groups.len())
        } else {
            0
        };

        let mut groups = groups.into_iter();
        let mut woven = Vec::new();
        let mut add = |group: &[PythonFrame], woven: &mut Vec<Location>| {
            woven.extend(
                group
                    .iter()
                    .filter(|frame| frame.code != 0)
                    .map(|frame| names.locate(self.name(stack, minor, frame))),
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
        if !stack.is_whole {
            groups.for_each(|group| add(group, &mut woven));
        }
        woven
    }

    fn name(&mut self, stack: &SampledStack, minor: u8, frame: &PythonFrame) -> NamedFrame {
        let key = (stack.pid, stack.image.start_time_ns, frame.code, frame.fingerprint);
        if !self.codes.contains(&key) {
            self.read(key, stack, minor, frame);
        }
        NamedFrame {
            kind: FrameKind::Interpreted,
            runtime: MODULE,
            line: self.codes.get(&key).map(|code| code.get().line(frame)),
            address: 0,
        }
    }

    fn read(&mut self, key: Key, stack: &SampledStack, minor: u8, frame: &PythonFrame) {
        let reads = self.reads.entry(stack.pid).or_default();
        *reads += 1;
        let (pid, tid, frame) = (stack.pid, stack.tid, *frame);
        let read = move |address, into: &mut [u8]| {
            [pid.first_thread(), tid].into_iter().any(|id| memory::read_process(id, address, into))
        };
        let code = || crate::blocking::inspect(pid, move || Code::read(&read, minor, &frame));
        let Some(code) = (*reads <= READS_PER_BATCH).then(code).flatten() else {
            *reads = reads.saturating_add(FAILURE_COST);
            return;
        };
        // A large object counts as many reads.
        *reads += code.bytes() as u32 / 4096;
        self.bytes += ENTRY_BYTES + code.bytes();
        self.codes.put(key, code.into());
        while self.bytes > self.max_bytes {
            self.drop_oldest();
        }
    }
}
