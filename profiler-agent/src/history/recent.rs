//! The samples that are not on disk yet.

use std::collections::VecDeque;
use std::sync::Arc;

use profiler_model::time::UnixNanos;
use profiler_model::{Block, ByKind, Coverage, Extent, Kind, Sample};
use rustc_hash::FxHashSet;

use super::database::{Header, Span};

/// A stored block is at most this long, and never crosses a multiple of it. It divides a minute.
const BLOCK_NS: i64 = 5_000_000_000;
/// About an hour of pieces.
const MAX_PIECES: usize = 8000;
/// A stack with more frames is large enough to be worth a look-up, so that it counts only once.
const DEEP_FRAMES: usize = 64;
/// About a week of blocks.
const MAX_COUNTED_BLOCKS: usize = 1 << 17;

/// What some pieces hold.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// By kind. A long wait comes in parts, and only one of them counts.
    counts: ByKind<u64>,
    /// As if no two samples shared a shallow stack, and no two pieces a deep one.
    bytes: usize,
    /// The part of those that deep stacks take.
    pub deep_bytes: usize,
}

impl Amount {
    fn add(&mut self, piece: &Block) {
        let mut deep = FxHashSet::default();
        for sample in &piece.samples {
            self.counts[sample.kind as usize] += sample.weight.count;
            self.bytes += size_of::<Sample>();
            let frames = &*sample.stack.frames;
            if frames.len() <= DEEP_FRAMES {
                self.bytes += size_of_val(frames);
            } else if deep.insert(frames.as_ptr()) {
                self.bytes += size_of_val(frames);
                self.deep_bytes += size_of_val(frames);
            }
        }
    }

    fn add_to(&self, counts: &mut ByKind<u64>) {
        counts.iter_mut().zip(self.counts).for_each(|(sum, count)| *sum += count);
    }
}

/// A numbered block, in the pieces in which it came.
#[derive(Clone)]
pub struct Sealed {
    pub header: Header,
    pub pieces: Vec<Arc<Block>>,
    pub amount: Amount,
}

pub struct Recent {
    pub sealed: VecDeque<Sealed>,
    open: Vec<Arc<Block>>,
    open_amount: Amount,
    pub next_number: u64,
    pub newest: Option<UnixNanos>,
    /// Samples that left memory without having been written, by kind.
    pub not_stored: ByKind<u64>,
    /// The CPU samples of this run up to the end of each of the latest blocks. The last entry is
    /// for the block before `next_number`.
    cpu_totals: VecDeque<u64>,
}

impl Recent {
    pub fn new(next_number: u64) -> Self {
        Self {
            sealed: VecDeque::new(),
            open: Vec::new(),
            open_amount: Amount::default(),
            next_number,
            newest: None,
            not_stored: ByKind::default(),
            cpu_totals: [0].into(),
        }
    }

    fn push(&mut self, piece: Block) {
        self.open_amount.add(&piece);
        self.open.push(piece.into());
    }

    /// A block ends early once it takes more than `max_bytes`.
    pub fn add(&mut self, mut block: Block, max_bytes: usize) {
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
                self.push(block);
                if range.end == boundary || self.open_amount.bytes > max_bytes {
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
            self.push(block);
            self.seal();
            block =
                Block { samples: later, coverage: Coverage::of(boundary..range.end, period_ns) };
        }
    }

    pub fn seal(&mut self) {
        let (pieces, amount) =
            (std::mem::take(&mut self.open), std::mem::take(&mut self.open_amount));
        let mut coverage = Coverage::default();
        pieces.iter().for_each(|piece| coverage.add(&piece.coverage));
        let Some(range) = coverage.range.clone() else { return };
        let samples = pieces.iter().flat_map(|piece| &piece.samples);
        let waits = samples.filter(|sample| sample.kind.extent() == Extent::Interval);
        let waits_from = waits
            .filter_map(|wait| Some(wait.time?.minus(wait.weight.length())))
            .fold(range.start, Ord::min);
        let span = Span { first: self.next_number, last: self.next_number, range, waits_from };
        self.next_number += 1;
        self.sealed.push_back(Sealed { header: Header { span, coverage }, pieces, amount });
        let before = self.cpu_totals.back().copied().unwrap_or(0);
        if self.cpu_totals.len() == MAX_COUNTED_BLOCKS {
            self.cpu_totals.pop_front();
        }
        self.cpu_totals.push_back(before + amount.counts[Kind::Cpu as usize]);
    }

    /// Makes room, where the writer cannot keep up. The block that it has in hand stays.
    pub fn trim(&mut self, in_hand: Option<u64>, max_bytes: usize) {
        let oldest = usize::from(
            self.sealed.front().is_some_and(|block| Some(block.header.span.last) == in_hand),
        );
        while self.sealed.len() > oldest + 2
            && (self.sealed.iter().map(|block| block.pieces.len()).sum::<usize>() > MAX_PIECES
                || self.sealed.iter().map(|block| block.amount.bytes).sum::<usize>()
                    + self.open_amount.bytes
                    > max_bytes)
            && let Some(dropped) = self.sealed.remove(oldest)
        {
            dropped.amount.add_to(&mut self.not_stored);
        }
    }

    /// There is one for each kind of sample.
    pub fn unwritten(&self) -> ByKind<u64> {
        let mut counts = self.open_amount.counts;
        self.sealed.iter().for_each(|block| block.amount.add_to(&mut counts));
        counts
    }

    /// Counts all that is in memory as not stored, and lets go of it.
    pub fn give_up(&mut self) {
        self.seal();
        self.sealed.drain(..).for_each(|block| block.amount.add_to(&mut self.not_stored));
    }

    pub fn cpu_samples_through(&self, number: u64) -> u64 {
        let back = (self.next_number - 1).saturating_sub(number) as usize;
        self.cpu_totals[(self.cpu_totals.len() - 1).saturating_sub(back)]
    }

    /// Oldest first.
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.sealed.iter().flat_map(|block| &block.pieces).chain(&self.open)
    }
}
