//! The samples that are not on disk yet.

use std::collections::VecDeque;
use std::sync::Arc;

use profiler_model::time::UnixNanos;
use profiler_model::{Block, Coverage, Kind, Sample};

use super::database::{Header, Span};

/// A stored block is at most this long, and never crosses a multiple of it. It divides a minute.
const BLOCK_NS: i64 = 5_000_000_000;
/// Some hour of them.
const MAX_PIECES: usize = 8000;

/// A numbered block, in the pieces in which it came.
#[derive(Clone)]
pub struct Sealed {
    pub header: Header,
    pub pieces: Vec<Arc<Block>>,
    bytes: usize,
}

pub struct Recent {
    pub sealed: VecDeque<Sealed>,
    pub open: Vec<Arc<Block>>,
    pub next_number: u64,
    pub newest: Option<UnixNanos>,
    /// Samples that left memory without having been written.
    pub not_stored: u64,
}

impl Recent {
    pub fn new(next_number: u64) -> Self {
        Self { sealed: VecDeque::new(), open: Vec::new(), next_number, newest: None, not_stored: 0 }
    }

    pub fn add(&mut self, mut block: Block) {
        while let Some(range) = block.coverage.range.clone() {
            self.newest = Some(range.end);
            // The clock has been set, or sampling has stopped for a while or changed its rate.
            let follows = |last: &Arc<Block>| {
                last.coverage.period_ns == block.coverage.period_ns
                    && last.coverage.range.as_ref().is_some_and(|last| last.end == range.start)
            };
            if !self.open.last().is_none_or(follows) {
                self.seal();
            }
            let boundary = UnixNanos((range.start.0.div_euclid(BLOCK_NS) + 1) * BLOCK_NS);
            if range.end <= boundary {
                self.open.push(block.into());
                if range.end == boundary {
                    self.seal();
                }
                return;
            }
            let period_ns = block.coverage.period_ns;
            let later = Vec::from_iter(
                block.samples.extract_if(.., |sample| sample.time >= Some(boundary)),
            );
            block.coverage = Coverage {
                lost: block.coverage.lost,
                ..Coverage::of(range.start..boundary, period_ns)
            };
            self.open.push(block.into());
            self.seal();
            block =
                Block { samples: later, coverage: Coverage::of(boundary..range.end, period_ns) };
        }
    }

    pub fn seal(&mut self) {
        let pieces = std::mem::take(&mut self.open);
        let mut coverage = Coverage::default();
        pieces.iter().for_each(|piece| coverage.add(&piece.coverage));
        let Some(range) = coverage.range.clone() else { return };
        let samples = || pieces.iter().flat_map(|piece| &piece.samples);
        let waits = samples().filter(|sample| sample.kind == Kind::OffCpu);
        let waits_from = waits
            .filter_map(|wait| Some(wait.time?.minus(wait.weight.nanos)))
            .fold(range.start, Ord::min);
        let bytes =
            samples().map(|sample| size_of::<Sample>() + size_of_val(&*sample.stack.frames)).sum();
        let span = Span { first: self.next_number, last: self.next_number, range, waits_from };
        self.next_number += 1;
        self.sealed.push_back(Sealed { header: Header { span, coverage }, pieces, bytes });
    }

    /// Makes room, where the writer cannot keep up. The block that it has in hand stays.
    /// Bytes are counted as if no two samples shared a stack.
    pub fn trim(&mut self, in_hand: Option<u64>, max_bytes: usize) {
        let oldest = usize::from(
            self.sealed.front().is_some_and(|block| Some(block.header.span.last) == in_hand),
        );
        while self.sealed.len() > oldest + 2
            && (self.sealed.iter().map(|block| block.pieces.len()).sum::<usize>() > MAX_PIECES
                || self.sealed.iter().map(|block| block.bytes).sum::<usize>() > max_bytes)
            && let Some(dropped) = self.sealed.remove(oldest)
        {
            self.not_stored +=
                dropped.pieces.iter().map(|piece| piece.samples.len() as u64).sum::<u64>();
        }
    }

    /// Oldest first.
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.sealed.iter().flat_map(|block| &block.pieces).chain(&self.open)
    }
}
