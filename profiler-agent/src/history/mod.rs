//! The samples that can be queried.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use profiler_model::time::UnixNanos;
use profiler_model::{Block, Detail, Selection, Sink, Source};

const MAX_AGE_NS: u64 = 15 * 60 * 1_000_000_000;
const MAX_SAMPLES: usize = 200_000;

/// The latest blocks, in memory.
#[derive(Default)]
pub struct Recent(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    blocks: VecDeque<Arc<Block>>,
    samples: usize,
    covered_ns: u64,
}

impl Recent {
    fn lock(&self) -> MutexGuard<'_, Blocks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, block: Block) {
        let mut kept = self.lock();
        kept.samples += block.samples.len();
        kept.covered_ns += block.coverage.covered_ns;
        kept.blocks.push_back(block.into());
        while (kept.samples > MAX_SAMPLES || kept.covered_ns > MAX_AGE_NS)
            && let Some(oldest) = kept.blocks.pop_front()
        {
            kept.samples -= oldest.samples.len();
            kept.covered_ns -= oldest.coverage.covered_ns;
        }
    }

    pub fn oldest(&self) -> Option<UnixNanos> {
        Some(self.lock().blocks.front()?.coverage.range.as_ref()?.start)
    }
}

impl Source for Recent {
    fn read(&self, selection: &Selection, _: Detail, sink: Sink) -> Result<()> {
        let mut filter = selection.compile()?;
        // A slow reader must not hold the lock.
        let blocks = self.lock().blocks.clone();
        blocks.iter().filter_map(|block| filter.apply(block)).try_for_each(sink)
    }
}
