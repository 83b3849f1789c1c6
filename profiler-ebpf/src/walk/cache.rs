//! A per-CPU cache of what walks have found out about frames.

use crate::maps::{SPREAD, opaque};

const INDEX_BITS: u32 = 10;

#[repr(C)]
struct Entry<T> {
    key: u64,
    value: T,
}

/// Between two samples the CPU's caches go cold, and a miss for each frame would be most of a
/// walk. So entries are kept in the order in which walks met them. A frame's caller is then usually
/// the next entry, and the index is needed only where a stack leaves a known path.
#[repr(C)]
pub struct Cache<T, const ENTRIES: usize> {
    /// The entry that was used last, and the one that will be replaced next.
    current: u64,
    oldest: u64,
    index: [u16; 1 << INDEX_BITS],
    entries: [Entry<T>; ENTRIES],
}

#[inline(always)]
fn slot(key: u64) -> usize {
    (key.wrapping_mul(SPREAD) >> (64 - INDEX_BITS)) as usize
}

impl<T, const ENTRIES: usize> Cache<T, ENTRIES> {
    #[inline(always)]
    pub fn find(&mut self, key: u64) -> Option<&T> {
        let next = self.current + 1;
        if let Some(entry) = self.entries.get(opaque(&next) as usize).filter(|it| it.key == key) {
            self.current = next;
            return Some(&entry.value);
        }
        let listed = u64::from(self.index[slot(key)]);
        let entry = self.entries.get(opaque(&listed) as usize).filter(|it| it.key == key)?;
        self.current = listed;
        Some(&entry.value)
    }

    /// Returns the entry that was found last, if it has this key.
    #[inline(always)]
    pub fn found(&mut self, key: u64) -> Option<&mut T> {
        let entry = self.entries.get_mut(opaque(&self.current) as usize)?;
        (entry.key == key).then_some(&mut entry.value)
    }

    /// Returns the place for a new value. An entry that `stays` loses neither its own place nor that in the index.
    #[inline(always)]
    pub fn add(&mut self, key: u64, stays: impl Fn(&T) -> bool + Copy) -> Option<&mut T> {
        let (position, listed) = (opaque(&self.oldest), u64::from(self.index[slot(key)]));
        self.oldest = (position + 1) % ENTRIES as u64;
        let other = self.entries.get(opaque(&listed) as usize)?;
        let is_slot_taken = stays(&other.value) && slot(other.key) == slot(key);
        let entry = self.entries.get_mut(opaque(&position) as usize)?;
        if stays(&entry.value) {
            return None;
        }
        if !is_slot_taken {
            self.index[slot(key)] = position as u16;
        }
        (entry.key, self.current) = (key, position);
        Some(&mut entry.value)
    }
}
