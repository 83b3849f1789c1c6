//! What the probes on allocators share with the agent.

use bytemuck::{Pod, Zeroable};

/// The cookie of each probe. All but the last two are on the entry of a function with such arguments.
pub mod probe {
    /// `(size, ...)`
    pub const MALLOC: u64 = 1;
    /// `(count, size, ...)`
    pub const CALLOC: u64 = 2;
    /// `(alignment, size)`
    pub const MEMALIGN: u64 = 3;
    /// `(&result, alignment, size)`
    pub const POSIX_MEMALIGN: u64 = 4;
    /// `(pointer, size, ...)`
    pub const REALLOC: u64 = 5;
    /// `(pointer, count, size)`
    pub const REALLOCARRAY: u64 = 6;
    pub const MMAP: u64 = 7;
    pub const MREMAP: u64 = 8;
    /// `(pointer, ...)`. This one and the next give no memory, so their returns have no probes.
    pub const FREE: u64 = 9;
    pub const MUNMAP: u64 = 10;
    /// On a return instruction of any of the others.
    pub const RETURN: u64 = 11;
    /// On the jump to `memset` with which `calloc` ends. The block is then the first argument.
    pub const RETURN_BY_MEMSET: u64 = 12;
}

/// The key of a chosen block that has not been freed. Its value is the time of its record.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct LiveBlock {
    /// See [`crate::process::Image::address_space`].
    pub space: u64,
    pub address: u64,
}

/// A block is chosen with a chance of its size over the interval, and a larger one always is. So an
/// interval of 1 gives exact totals. The interval must be below 2^32.
#[inline(always)]
pub fn is_chosen(bytes: u64, interval: u64, random: u32) -> bool {
    (u64::from(random) * interval) >> 32 < bytes
}

/// How many bytes a chosen block stands for.
pub fn estimate(bytes: u64, interval: u64) -> u64 {
    bytes.max(interval)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_all_random_numbers_the_estimates_add_up_to_the_true_size() {
        const STEPS: u64 = 1 << 20;
        for (bytes, interval) in
            [(1, 1), (7, 1), (16, 512 << 10), (20_000, 512 << 10), (3 << 20, 512 << 10), (0, 1)]
        {
            let randoms = (0..STEPS).map(|step| (step << 12) as u32);
            let chosen = randoms.filter(|random| is_chosen(bytes, interval, *random)).count();
            assert_eq!(chosen as u64 * estimate(bytes, interval), bytes * STEPS);
        }
    }
}
