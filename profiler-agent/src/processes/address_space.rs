//! The executable mappings of one process.
//!
//! The kernel reports no munmap. An entry therefore stays until another takes its place, which is
//! harmless, because code cannot run at an address before a new mapping there is reported.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::location::Location;
use crate::binaries::BinaryId;
use crate::events::Region;
use crate::ids::RuntimeAddress;

/// See [`AddressSpace::with_room_to_grow`].
const MIN_CODE_PIECE: u64 = 64 << 10;
const MAX_CODE_GAP: u64 = 256 << 10;
const ROOM_TO_GROW: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct Mapping {
    pub region: Region,
    /// A walk over an older version may have taken these addresses for other code.
    pub since_version: u64,
}

impl Mapping {
    #[inline]
    pub fn locate(&self, address: RuntimeAddress) -> Location {
        match &self.region.binary {
            Some(binary) => {
                Location::File { binary: binary.id, offset: self.region.file_offset_of(address) }
            }
            None => Location::Anonymous { address },
        }
    }

    fn clipped(&self, addresses: Range<RuntimeAddress>) -> Self {
        let region = Region {
            file_offset: self.region.file_offset_of(addresses.start),
            addresses,
            ..self.region.clone()
        };
        Self { region, ..*self }
    }
}

/// Equal for two regions if an address that is in both means the same in each.
fn meaning(region: &Region) -> Option<(BinaryId, u64)> {
    region.binary.as_ref().map(|binary| (binary.id, region.bias()))
}

/// A forked child shares its parent's entries until one of them maps something.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace(Arc<BTreeMap<RuntimeAddress, Mapping>>);

impl AddressSpace {
    pub fn find(&self, address: RuntimeAddress) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        mapping.region.addresses.contains(&address).then_some(mapping)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A compiler at run time reserves a range, and makes it executable piece by piece. The kernel could not
    /// walk through a new piece until that was published. So a piece that follows another is joined to it,
    /// together with the addresses that are likely to come next.
    pub fn with_room_to_grow(&self, region: Region) -> Region {
        let Range { start, end } = region.addresses;
        let before = self.0.range(..=start).next_back().map(|(_, before)| &before.region);
        let Some(before) = before.filter(|before| {
            [before, &region].iter().all(|piece| piece.binary.is_none())
                && end.0.saturating_sub(start.0) >= MIN_CODE_PIECE
                && start.0.saturating_sub(before.addresses.end.0) <= MAX_CODE_GAP
                && end > before.addresses.end
        }) else {
            return region;
        };
        let room = RuntimeAddress(end.0.saturating_add(ROOM_TO_GROW));
        let in_room = self.0.range(end..room).map(|(_, next)| &next.region);
        let next_file =
            in_room.filter(|next| next.binary.is_some()).map(|next| next.addresses.start).next();
        let end = if self.find(end).is_some_and(|next| next.region.binary.is_some()) {
            end
        } else {
            next_file.unwrap_or(room)
        };
        Region { addresses: before.addresses.start..end, ..before.clone() }
    }

    /// Returns whether an address has changed its meaning. If so, that dates from `version`.
    pub fn insert(&mut self, region: Region, version: u64) -> bool {
        let Range { start, end } = region.addresses;
        let same = |old: &Mapping| meaning(&old.region) == meaning(&region);
        if start >= end
            || self.find(start).is_some_and(|old| old.region.addresses.end >= end && same(old))
        {
            return false;
        }
        let mappings = Arc::make_mut(&mut self.0);
        let below_end = mappings.range(..end).rev().map(|(_, old)| old);
        let overlapped: Vec<_> =
            below_end.take_while(|old| old.region.addresses.end > start).cloned().collect();
        for old in &overlapped {
            let was = &old.region.addresses;
            mappings.remove(&was.start);
            for left in [was.start..start, end..was.end].into_iter().filter(|left| !left.is_empty())
            {
                mappings.insert(left.start, old.clipped(left));
            }
        }
        let changed = !overlapped.iter().all(same);
        let inherited = overlapped.iter().map(|old| old.since_version).max().unwrap_or(0);
        mappings.insert(
            start,
            Mapping { region, since_version: if changed { version } else { inherited } },
        );
        changed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::binaries::Binaries;
    use crate::ids::{FileOffset, address_range};

    #[test]
    fn pieces_of_generated_code_become_one_range_that_ends_before_the_next_file() {
        let mut space = AddressSpace::default();
        let mut map = |start: u64, end: u64, binary| {
            let addresses = address_range(start << 10, end << 10);
            let region = Region { addresses, file_offset: FileOffset(0), binary };
            space.insert(space.with_room_to_grow(region), 1);
            let ranges = space.iter().map(|mapping| &mapping.region.addresses);
            Vec::from_iter(ranges.map(|range| (range.start.0 >> 10, range.end.0 >> 10)))
        };
        map(9000, 9100, Some(Binaries::default().vdso()));
        assert_eq!(map(16, 256, None), [(16, 256), (9000, 9100)]);
        assert_eq!(map(272, 512, None), [(16, 9000), (9000, 9100)]);
        assert_eq!(map(9200, 9400, None), [(16, 9000), (9000, 9100), (9200, 9400)]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_address_means_what_was_last_mapped_there(
            inserts in prop::collection::vec((0..40u64, 1..20u64, prop::option::of(0..3u64)), 1..20),
        ) {
            let binary = Binaries::default().vdso();
            let mut space = AddressSpace::default();
            // For each address: its file offset, if any, and when that last changed.
            let mut expected = BTreeMap::new();
            for (version, (start, length, shift)) in (1..).zip(inserts) {
                let mut changed = false;
                for address in start..start + length {
                    let offset = shift.map(|shift| address + shift);
                    let entry = expected.entry(address).or_insert((offset, 0));
                    if entry.0 != offset {
                        (*entry, changed) = ((offset, version), true);
                    }
                }
                let (file_offset, binary) = (start + shift.unwrap_or(0), shift.map(|_| binary.clone()));
                let region = Region { addresses: address_range(start, start + length), file_offset: FileOffset(file_offset), binary };
                prop_assert_eq!(space.insert(region, version), changed);
            }
            for address in 0..60 {
                let found = space.find(RuntimeAddress(address));
                let offset = found.map(|mapping| mapping.region.binary.as_ref().map(|_| mapping.region.file_offset_of(RuntimeAddress(address)).0));
                prop_assert_eq!(offset, expected.get(&address).map(|entry| entry.0));
                prop_assert!(found.is_none_or(|mapping| mapping.since_version >= expected[&address].1));
            }
        }
    }
}
