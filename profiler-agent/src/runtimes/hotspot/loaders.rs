//! Follows garbage collections and new class loaders, which together replace code.

use profiler_common::runtimes::hotspot::Layout;
use profiler_common::runtimes::{Heap, digest};

use super::structures::Structures;
use crate::runtimes::interface::Turnover;
use crate::runtimes::memory::TargetMemory;

/// A virtual machine that is starting makes many loaders, and its first young collections unload nothing.
const EARLY_COLLECTIONS: u32 = 32;

pub struct Loaders {
    /// The addresses of two static pointers, and the offset of a field in what each points to.
    heap: (u64, u16),
    newest: (u64, u16),
}

impl Loaders {
    pub fn new(structures: &Structures) -> Option<Self> {
        let pair = |pointer, field| structures.address(pointer).zip(structures.offset(field));
        Some(Self {
            heap: pair("Universe::_collectedHeap", "CollectedHeap::_total_collections")?,
            newest: pair("ClassLoaderDataGraph::_head", "ClassLoaderData::_klasses")?,
        })
    }

    pub fn turnover(&self, layout: &Layout, memory: &TargetMemory) -> Option<Turnover> {
        // In each version the count of full collections follows that of all.
        let [all, full]: [u32; 2] = memory.value(memory.word(self.heap.0, 0u64)?, self.heap.1)?;
        let collections = if full == 0 && all < EARLY_COLLECTIONS { 0 } else { all };
        // A new loader often has the address of an old one, but each name has a random hash.
        let loader = memory.word(self.newest.0, 0u64)?;
        let name: u64 = memory.field(memory.field(loader, self.newest.1), layout.class_name);
        let hash: u16 = memory.field(name, layout.symbol_hash);
        Some(Turnover {
            collections,
            newest_code: digest([loader, name, hash.into(), full.into()]),
        })
    }
}
