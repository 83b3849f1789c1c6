//! A stack copy as the memory that a walk reads.

use std::sync::Arc;

use profiler_common::unwind::Memory;

pub struct Copied<'a> {
    pieces: &'a [(u64, Arc<[u8]>)],
    /// The piece of the last read. A walk goes up the stack, so the next is in it or soon after it.
    last: usize,
    /// Whether a read was above all that was copied.
    pub ran_out: bool,
}

impl<'a> Copied<'a> {
    pub fn new(pieces: &'a [(u64, Arc<[u8]>)]) -> Self {
        Self { pieces, last: 0, ran_out: false }
    }
}

impl Memory for Copied<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = (self.last..self.pieces.len()).chain((0..self.last).rev()).find_map(|index| {
            let (start, bytes) = &self.pieces[index];
            let word = bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk()?;
            self.last = index;
            Some(u64::from_le_bytes(*word))
        });
        self.ran_out |=
            word.is_none() && self.pieces.last().is_none_or(|(start, _)| address > *start);
        word
    }
}
