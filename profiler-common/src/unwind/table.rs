//! The compact unwind table of one file: an array of 32-bit words.
//!
//! | Words | Content |
//! |---|---|
//! | 2 | The position of the index, and the number of spans in it |
//! | 2 per rule | The distinct [`Rule`]s |
//! | 1 per span, and 1 | For each 4 KiB of the file, the position of its first row |
//! | 1 per row | The offset within the span (12 bits), and the position of its rule (20 bits) |
//!
//! A row holds until the next, and the first is at offset 0. Keys are file offsets, so a mapping
//! can be used without reading its file's headers.

use bytemuck::{Pod, Zeroable};

use super::Rule;

/// That is 64 MiB. A web browser needs about a quarter of it.
pub const MAX_WORDS: usize = 16 << 20;
pub const HEADER_WORDS: u32 = 2;
pub const SPAN_BITS: u32 = 12;
pub const RULE_BITS: u32 = 32 - SPAN_BITS;
/// A span has at most a row a byte, so a search narrows at most this often.
pub const MAX_SEARCH_STEPS: u32 = SPAN_BITS + 1;

/// The kernel holds tables in pages, and only the pages that walks have needed. This size keeps a
/// page and its hash entry within a 4 KiB allocation.
pub const PAGE_WORDS: usize = 1000;
pub type Page = [u32; PAGE_WORDS];

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct PageKey {
    pub table: u32,
    pub page: u32,
}

pub trait Words {
    /// `None` when the word is out of range or not at hand.
    fn word(&mut self, position: u32) -> Option<u32>;
}

/// A binary search that the caller drives, because BPF must run its loop through a helper.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Search {
    low: u32,
    high: u32,
    within_span: u32,
    padding: u32,
}

impl Search {
    #[inline(always)]
    pub fn begin(words: &mut impl Words, file_offset: u32) -> Option<Self> {
        let (index, spans) = (words.word(0)?, words.word(1)?);
        // The last span has no rows of its own, and stands for the rest of the file.
        let entry = index.wrapping_add((file_offset >> SPAN_BITS).min(spans.wrapping_sub(1)));
        Some(Self {
            low: words.word(entry)?,
            high: words.word(entry.wrapping_add(1))?,
            within_span: file_offset & ((1 << SPAN_BITS) - 1),
            padding: 0,
        })
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.low >= self.high
    }

    /// The position of the row that is read next.
    #[inline(always)]
    pub fn next_position(&self) -> u32 {
        if self.is_done() { self.low.wrapping_sub(1) } else { self.middle() }
    }

    #[inline(always)]
    fn middle(&self) -> u32 {
        self.low + (self.high - self.low) / 2
    }

    #[inline(always)]
    pub fn narrow(&mut self, words: &mut impl Words) -> Option<()> {
        let middle = self.middle();
        if words.word(middle)? >> RULE_BITS <= self.within_span {
            self.low = middle + 1;
        } else {
            self.high = middle;
        }
        Some(())
    }

    /// Where the rule is of the last row at or before the offset. That row may be in an earlier span.
    #[inline(always)]
    pub fn rule_position(&self, words: &mut impl Words) -> Option<u32> {
        Some(words.word(self.low.wrapping_sub(1))? & ((1 << RULE_BITS) - 1))
    }
}

#[inline(always)]
pub fn rule_at(position: u32, words: &mut impl Words) -> Option<Rule> {
    let (low, high) = (words.word(position)?, words.word(position + 1)?);
    Some(bytemuck::cast(u64::from(high) << 32 | u64::from(low)))
}
