//! Keeps the stack of each chosen allocation, and tells at the end which are still in use.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use profiler_common::allocations::{LiveBlock, estimate, probe};
use profiler_common::record::Allocation;
use profiler_model::{Dictionary, Frame, Kind, Sample, Stack, Weight};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::Pid;
use crate::processes::host;
use crate::sys::{Map, Monotonic};

/// A process that ends this close to the end of a recording is most likely the reason for that end.
const KEEP_ENDED: Duration = Duration::from_secs(2);
/// Freed blocks are first looked for when this many are listed.
const FIRST_PRUNE: usize = 50_000;
/// An allocator also maps memory while it frees, and in threads of its own.
const ALLOCATOR_FILES: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];
const ALLOCATOR_FUNCTIONS: [&str; 6] = ["je_", "_rjem_", "os_pages_", "tcmalloc::", "mi_", "_mi_"];

#[derive(Default)]
struct AddressSpace {
    pid: u32,
    ended: Option<Monotonic>,
    /// By address, each with the time of its record. Some have been freed, which only the kernel knows.
    blocks: FxHashMap<u64, (Monotonic, Sample)>,
    /// By their start. The weight of each is its length.
    mappings: BTreeMap<u64, Sample>,
}

pub struct Ledger {
    live: Map<LiveBlock, u64>,
    sample_bytes: u64,
    spaces: FxHashMap<u64, AddressSpace>,
    /// The threads that are moving a known mapping. Any other that is moved may be of a file.
    remapping: FxHashSet<u32>,
    prune_at: usize,
    /// What was in use in the processes that have ended.
    bytes_of_ended: u64,
}

fn is_allocator(frame: &Frame) -> bool {
    let file = frame.module.as_ref().map_or("", |module| module.file_name());
    ALLOCATOR_FILES.iter().any(|start| file.starts_with(start))
        || frame.names().any(|name| ALLOCATOR_FUNCTIONS.iter().any(|start| name.starts_with(start)))
}

fn is_operator_new(frame: &Frame) -> bool {
    frame.lines.last().is_some_and(|line| line.function.starts_with("operator new"))
}

impl AddressSpace {
    /// Returns whether any mapping was in the range.
    fn unmap(&mut self, start: u64, bytes: u64) -> bool {
        let end =
            start.saturating_add(bytes).checked_next_multiple_of(rustix::param::page_size() as u64);
        let end = end.unwrap_or(u64::MAX);
        let overlaps = |(from, mapping): &(&u64, &Sample)| *from + mapping.weight.nanos > start;
        let hit = Vec::from_iter(
            self.mappings.range(..end).rev().take_while(overlaps).map(|(from, _)| *from),
        );
        for (from, mapping) in
            Vec::from_iter(hit.iter().filter_map(|from| self.mappings.remove_entry(from)))
        {
            let parts = [from..start, end..from + mapping.weight.nanos];
            self.mappings.extend(parts.into_iter().filter(|part| !part.is_empty()).map(|part| {
                (
                    part.start,
                    Sample {
                        weight: Weight { count: 1, nanos: part.end - part.start },
                        ..mapping.clone()
                    },
                )
            }));
        }
        !hit.is_empty()
    }

    fn prune(&mut self, space: u64, live: &Map<LiveBlock, u64>) {
        self.blocks
            .retain(|&address, (time, _)| live.get(&LiveBlock { space, address }) == Some(time.0));
    }

    fn into_samples(self) -> impl Iterator<Item = Sample> {
        self.blocks.into_values().map(|(_, sample)| sample).chain(self.mappings.into_values())
    }
}

impl Ledger {
    pub fn new(live: Map<LiveBlock, u64>, sample_bytes: u64) -> Self {
        let (spaces, remapping) = Default::default();
        Self { live, sample_bytes, spaces, remapping, prune_at: FIRST_PRUNE, bytes_of_ended: 0 }
    }

    pub fn unmap(&mut self, Allocation { block, bytes, probe }: Allocation, tid: u32) {
        let space = self.spaces.get_mut(&block.space);
        if space.is_some_and(|space| space.unmap(block.address, bytes)) && probe == probe::MREMAP {
            self.remapping.insert(tid);
        } else {
            self.remapping.remove(&tid);
        }
    }

    /// Returns it as a sample of all that was allocated. Its stack ends in the caller of the allocator.
    pub fn add(
        &mut self,
        Allocation { block, bytes, probe }: Allocation,
        time: Monotonic,
        mut sample: Sample,
        dictionary: &mut Dictionary,
    ) -> Option<Sample> {
        let is_mapping = probe >= probe::MMAP;
        if probe == probe::MREMAP && !self.remapping.remove(&sample.labels.tid)
            || is_mapping && sample.stack.frames.first().is_some_and(|leaf| is_allocator(leaf))
        {
            return None;
        }
        let operators =
            sample.stack.frames.iter().take_while(|frame| is_operator_new(frame)).count();
        if operators > 0 {
            let frames = sample.stack.frames[operators..].iter().cloned().collect();
            sample.stack = dictionary.stack(Stack { frames, outcome: sample.stack.outcome });
        }
        let nanos = if is_mapping { bytes } else { estimate(bytes, self.sample_bytes) };
        sample.weight = Weight { count: (nanos + bytes / 2) / bytes.max(1), nanos };
        let pid = sample.labels.pid;
        if !self.spaces.contains_key(&block.space) {
            // The process has called exec, or its pid has been reused.
            self.drop_spaces(|space| space.pid == pid);
        }
        let space = self
            .spaces
            .entry(block.space)
            .or_insert_with(|| AddressSpace { pid, ..Default::default() });
        let in_use = Sample { kind: Kind::Memory, ..sample.clone() };
        if is_mapping {
            space.unmap(block.address, bytes);
            space.mappings.insert(block.address, in_use);
        } else {
            space.blocks.insert(block.address, (time, in_use));
        }
        Some(sample)
    }

    /// After a loss, any mapping may have been unmapped.
    pub fn forget_mappings(&mut self) {
        self.spaces.values_mut().for_each(|space| space.mappings.clear());
    }

    /// Call it after each batch, with that batch's end.
    pub fn upkeep(&mut self, now: Monotonic) {
        for space in self.spaces.values_mut().filter(|space| space.ended.is_none()) {
            space.ended = (!host::is_running(Pid(space.pid))).then(Monotonic::now);
        }
        self.drop_spaces(|space| space.ended.is_some_and(|ended| now.since(ended) > KEEP_ENDED));
        if self.listed_blocks() >= self.prune_at {
            self.prune();
            self.prune_at = FIRST_PRUNE.max(2 * self.listed_blocks());
        }
    }

    fn listed_blocks(&self) -> usize {
        self.spaces.values().map(|space| space.blocks.len()).sum()
    }

    fn prune(&mut self) {
        self.spaces.iter_mut().for_each(|(id, space)| space.prune(*id, &self.live));
    }

    fn drop_spaces(&mut self, is_gone: impl Fn(&AddressSpace) -> bool) {
        for (id, mut space) in self.spaces.extract_if(|_, space| is_gone(space)) {
            space.prune(id, &self.live);
            space
                .blocks
                .keys()
                .for_each(|&address| self.live.remove(&LiveBlock { space: id, address }));
            if space.ended.is_some() {
                self.bytes_of_ended +=
                    space.into_samples().map(|sample| sample.weight.nanos).sum::<u64>();
            }
        }
    }

    /// What is still in use, oldest first. The probes must have been switched off.
    pub fn finish(mut self) -> Vec<Sample> {
        if self.bytes_of_ended > 0 {
            tracing::warn!(
                "processes that ended early had {} in use, which is not counted as in use; to see it, record one with --pid",
                ByteSize(self.bytes_of_ended)
            );
        }
        self.prune();
        let mut samples =
            Vec::from_iter(self.spaces.into_values().flat_map(AddressSpace::into_samples));
        samples.sort_by_key(|sample| sample.time);
        samples
    }
}
