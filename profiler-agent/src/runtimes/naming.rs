//! Gives a walked stack the frames of its runtime.

use std::num::NonZero;

use lru::LruCache;
use profiler_model::{Block, Outcome};
use rustc_hash::FxBuildHasher;

use super::RUNTIMES;
use super::code_cache::CodeCache;
use super::frames::{FrameNames, NamedFrame};
use super::interface::{FrameNamer, Role, SampledFrame, SampledStack, Setup};
use super::readers::{AttachedProcess, Readers};
use super::recalled::Confirmations;
use super::weave::{Woven, weave};
use crate::binaries::BinaryId;
use crate::ids::{Pid, RuntimeAddress};
use crate::processes::Location;

const MAX_COROUTINE_LIBRARIES: NonZero<usize> = NonZero::new(256).unwrap();

/// The namers of one pipeline.
pub struct FrameNamers {
    pub readers: Readers,
    codes: CodeCache,
    confirmations: Confirmations,
    coroutine_libraries: LruCache<BinaryId, (), FxBuildHasher>,
    from_files: Vec<Box<dyn FrameNamer>>,
    pub names: FrameNames,
}

impl FrameNamers {
    pub fn new(setup: Setup) -> Self {
        Self {
            readers: Readers::default(),
            codes: CodeCache::new(setup.budget.runtime_object_bytes()),
            confirmations: Confirmations::default(),
            coroutine_libraries: LruCache::with_hasher(MAX_COROUTINE_LIBRARIES, FxBuildHasher),
            from_files: RUNTIMES.iter().filter_map(|runtime| runtime.frame_namer(setup)).collect(),
            names: FrameNames::default(),
        }
    }

    pub fn note_coroutine_library(&mut self, binary: BinaryId) {
        self.coroutine_libraries.put(binary, ());
    }

    /// `locations[first..]` are the stack's frames, leaf first. Returns how the stack ends now.
    pub fn name_frames(
        &mut self,
        stack: &SampledStack,
        mut outcome: Outcome,
        locations: &mut Vec<Location>,
        first: usize,
    ) -> Outcome {
        let Self { readers, codes, confirmations, names, coroutine_libraries, .. } = self;
        let has_own = !stack.runtime_frames.is_empty() || !stack.described_frames.is_empty();
        if has_own && let Some(process) = readers.of(stack.pid, &stack.image) {
            process.unloading.iter().for_each(|it| it.watch((stack.pid, stack.tid), stack.time));
            let mut natives = locations.split_off(first);
            if let Some((0, leaf)) = stack.described_frames.first()
                && !matches!(outcome, Outcome::Whole | Outcome::TooDeep)
                && process.reader.has_guessed_caller(&leaf.frame)
            {
                natives.truncate(1);
            }
            if !stack.described_frames.is_empty() {
                confirmations.update(stack, process);
                let mut described = Vec::with_capacity(stack.described_frames.len());
                for (depth, sampled) in stack.described_frames {
                    if let Some(confirmed) = confirmations.of(process, sampled) {
                        described.push((*depth, confirmed));
                    } else if process.reader.has_own_rule(&sampled.frame) {
                        natives.truncate(depth + 1);
                        outcome = Outcome::StaleMapping;
                        break;
                    }
                }
                natives = replace_described(stack, &described, process, &natives, codes, names);
            }
            let own = stack.runtime_frames;
            // A child may have been given the runtime of another family with the same key.
            if own.first().is_some_and(|frame| frame.runtime() == process.attachment.runtime()) {
                let role = |location: &Location| match location {
                    Location::File { binary, offset } if *binary == process.binary => {
                        process.reader.role(*offset)
                    }
                    Location::File { binary, .. } if coroutine_libraries.contains(binary) => {
                        Role::CoroutineLibrary
                    }
                    _ => Role::Foreign,
                };
                let roles = Vec::from_iter(natives.iter().map(role));
                let woven;
                (woven, outcome) = weave(&roles, outcome, own, stack.has_more_runtime_frames);
                let sampled =
                    |frame: &_| SampledFrame { frame: *frame, code_address: RuntimeAddress(0) };
                codes.read((stack.pid, stack.tid), process, own.iter().map(sampled));
                for woven in woven {
                    match woven {
                        Woven::Native(position) => locations.push(natives[position]),
                        Woven::Interpreted(frame) => {
                            if codes.append(process, &sampled(frame), names, locations).is_none() {
                                locations
                                    .push(names.locate(NamedFrame::of(process.language, None)));
                            }
                        }
                    }
                }
            } else {
                locations.extend(natives);
            }
        }
        self.from_files
            .iter_mut()
            .for_each(|namer| namer.name_frames(stack, &mut locations[first..], &mut self.names));
        outcome
    }

    pub fn end_batch(&mut self) {
        self.codes.end_batch();
        self.confirmations.end_batch();
    }

    pub fn forget_unused(&mut self) {
        self.codes.forget_unused();
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.readers.forget(pid);
        self.from_files.iter_mut().for_each(|namer| namer.forget_process(pid));
    }

    pub fn name_late(&mut self, blocks: &mut [Block]) {
        self.from_files.iter_mut().for_each(|namer| namer.name_late(blocks));
    }
}

/// A frame whose functions cannot be read stays as it is.
fn replace_described(
    stack: &SampledStack,
    described: &[(usize, SampledFrame)],
    process: &AttachedProcess,
    natives: &[Location],
    codes: &mut CodeCache,
    names: &mut FrameNames,
) -> Vec<Location> {
    let described = described.iter().map(|&(depth, frame)| match natives.get(depth) {
        Some(Location::Anonymous { .. }) => (depth, frame),
        _ => (depth, SampledFrame { code_address: RuntimeAddress(0), ..frame }),
    });
    let frames = described.clone().map(|(_, frame)| frame);
    codes.drop_replaced(stack, process, frames.clone());
    codes.read((stack.pid, stack.tid), process, frames);
    let (mut described, mut replaced) = (described.peekable(), Vec::with_capacity(natives.len()));
    for (depth, location) in natives.iter().enumerate() {
        let found = described.next_if(|(at, _)| *at == depth);
        if found
            .and_then(|(_, frame)| codes.append(process, &frame, names, &mut replaced))
            .is_none()
        {
            replaced.push(*location);
        }
    }
    replaced
}
