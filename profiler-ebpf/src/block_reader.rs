//! Reads user memory a block at a time, because a helper call for each word would cost most of a
//! walk.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::unwind::Memory;

/// No address matches this, because `read` clears this bit before it compares.
const NOTHING: u64 = 8;

/// Zero if it cannot be read.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { aya_ebpf::helpers::bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}

pub type StackReader = BlockReader<128>;

/// Blocks are aligned, so one is either all in memory or not at all. `WORDS` is a power of two.
#[repr(C)]
pub struct BlockReader<const WORDS: usize> {
    start: u64,
    words: [u64; WORDS],
}

impl<const WORDS: usize> BlockReader<WORDS> {
    const BYTES: u64 = 8 * WORDS as u64;

    #[inline(always)]
    pub fn forget(&mut self) {
        self.start = NOTHING;
    }
}

impl<const WORDS: usize> Memory for BlockReader<WORDS> {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        // An unaligned address keeps its low bits, and so matches no block.
        if address & !(Self::BYTES - 8) != self.start {
            let start = address & !(Self::BYTES - 1);
            let into = self.words.as_mut_ptr().cast();
            self.start = NOTHING;
            // SAFETY: `words` has room for a block, and the helper checks the source.
            let copy = || unsafe { bpf_probe_read_user(into, Self::BYTES as u32, start as _) };
            if !address.is_multiple_of(8) || copy() != 0 {
                return None;
            }
            self.start = start;
        }
        Some(self.words[(address / 8) as usize % WORDS])
    }
}
