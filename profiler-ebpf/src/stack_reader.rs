//! Reads a user stack a block at a time, because a helper call for each word would cost most of the
//! walk.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::unwind::Memory;

/// Aligned, so that a block is either all in memory or not at all.
const BLOCK_BYTES: u64 = 1024;
const BLOCK_WORDS: usize = BLOCK_BYTES as usize / 8;
/// No block starts at an odd address.
const NOTHING: u64 = 1;

#[repr(C)]
pub struct StackReader {
    start: u64,
    words: [u64; BLOCK_WORDS],
}

impl StackReader {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.start = NOTHING;
    }
}

impl Memory for StackReader {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        // An unaligned address keeps its low bits, and so matches no block.
        if address & !(BLOCK_BYTES - 8) != self.start {
            let start = address & !(BLOCK_BYTES - 1);
            let into = self.words.as_mut_ptr().cast();
            self.start = NOTHING;
            // SAFETY: `words` has room for a block, and the helper checks the source.
            if address % 8 != 0
                || unsafe { bpf_probe_read_user(into, BLOCK_BYTES as u32, start as _) } != 0
            {
                return None;
            }
            self.start = start;
        }
        Some(self.words[(address / 8) as usize % BLOCK_WORDS])
    }
}
