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
