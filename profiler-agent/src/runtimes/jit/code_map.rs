//! The names of a process's generated code, and since when each has held.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::sys::Monotonic;

/// For one process. When it is reached, the older half of the entries goes.
pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_NAME_BYTES: usize = 1024;
const ENTRY_BYTES: usize = 128;

#[derive(Clone)]
struct Entry {
    end: u64,
    name: Arc<str>,
    /// Grows with each entry.
    serial: u64,
    since: Monotonic,
}

#[derive(Default)]
struct Ranges {
    by_start: BTreeMap<u64, Entry>,
    bytes: usize,
}

impl Ranges {
    fn find(&self, address: u64) -> Option<&Entry> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, entry)| entry)
            .filter(|entry| address < entry.end)
    }

    /// Returns the entries that had to make room. Code that is partly overwritten is all gone.
    fn insert(&mut self, start: u64, entry: Entry) -> Vec<(u64, Entry)> {
        let below = self.by_start.range(..entry.end).rev().take_while(|(_, old)| old.end > start);
        let overlapped = Vec::from_iter(below.map(|(start, _)| *start));
        let replaced =
            Vec::from_iter(overlapped.iter().filter_map(|start| self.by_start.remove_entry(start)));
        self.bytes += ENTRY_BYTES + entry.name.len();
        self.bytes -= replaced.iter().map(|(_, old)| ENTRY_BYTES + old.name.len()).sum::<usize>();
        self.by_start.insert(start, entry);
        replaced
    }

    fn trim(&mut self, limit: usize) {
        if self.bytes > limit {
            let mut serials = Vec::from_iter(self.by_start.values().map(|entry| entry.serial));
            let middle = *serials.select_nth_unstable(self.by_start.len() / 2).1;
            self.by_start.retain(|_, entry| entry.serial > middle);
            self.bytes = self.by_start.values().map(|entry| ENTRY_BYTES + entry.name.len()).sum();
        }
    }
}

#[derive(Default)]
pub struct CodeMap {
    current: Ranges,
    /// What each address meant before, for samples that are older than its present name.
    replaced: Ranges,
    serial: u64,
}

impl CodeMap {
    pub fn insert(&mut self, addresses: Range<u64>, name: &[u8], since: Monotonic) {
        if addresses.is_empty() {
            return;
        }
        self.serial += 1;
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]).into();
        for (start, old) in self
            .current
            .insert(addresses.start, Entry { end: addresses.end, name, serial: self.serial, since })
        {
            self.replaced.insert(start, old);
        }
        self.current.trim(MAX_BYTES - MAX_BYTES / 8);
        self.replaced.trim(MAX_BYTES / 8);
    }

    /// A name that was learnt later holds too, unless the address had another before.
    pub fn find(&self, address: u64, time: Monotonic) -> Option<&Arc<str>> {
        let current = self.current.find(address);
        let in_force = current.filter(|entry| entry.since <= time);
        in_force
            .or_else(|| self.replaced.find(address).filter(|_| current.is_some()))
            .or(current)
            .map(|entry| &entry.name)
    }

    /// Drops the older half of the names.
    pub fn halve(&mut self) {
        self.current.trim(0);
        self.replaced.trim(0);
    }

    pub fn bytes(&self) -> usize {
        self.current.bytes + self.replaced.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_name_that_was_in_force() {
        let mut map = CodeMap::default();
        map.insert(0x10..0x30, b"old", Monotonic(5));
        map.insert(0x18..0x20, b"new", Monotonic(9));
        let name = |address, time| map.find(address, Monotonic(time)).map(|name| name.to_string());
        assert_eq!([1, 8, 9].map(|time| name(0x18, time).unwrap()), ["old", "old", "new"]);
        assert_eq!(name(0x28, 9), None);
    }

    #[test]
    fn a_map_that_grows_without_end_keeps_its_newest_entries_within_the_limit() {
        let mut map = CodeMap::default();
        (0..40_000).for_each(|number| {
            map.insert(16 * number..16 * number + 16, &[b'x'; 5000], Monotonic(0))
        });
        assert!(
            map.bytes() <= MAX_BYTES
                && map.find(16 * 39_999, Monotonic(0)).is_some()
                && map.find(0, Monotonic(0)).is_none()
        );
    }
}
