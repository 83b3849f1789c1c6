//! A sorted list of symbols that takes little memory.
//!
//! The kernel has over 100,000, and neighbours mostly start alike. So each is stored as its distance from the
//! one before, and as the part in which its name differs.

/// A search unpacks so many symbols at most, apart from other names for the last address.
const SYMBOLS_IN_A_RUN: usize = 32;

#[derive(Default)]
pub struct PackedNames {
    /// The first address of each run, and where the run starts in `bytes`.
    runs: Vec<(u64, usize)>,
    bytes: Vec<u8>,
    /// The symbol that was added last, and how many its run has.
    last: (u64, String),
    in_run: usize,
}

/// The distance from the last address, how many bytes of the last name stay, and those that follow.
type Entry<'a> = (u64, usize, &'a str);

impl PackedNames {
    pub fn last_address(&self) -> u64 {
        self.last.0
    }

    /// `address` is at least [`Self::last_address`].
    pub fn push(&mut self, address: u64, name: &str) {
        let (last_address, last_name) = &mut self.last;
        if self.runs.is_empty() || (self.in_run >= SYMBOLS_IN_A_RUN && address != *last_address) {
            self.runs.push((address, self.bytes.len()));
            (*last_address, self.in_run) = (address, 0);
            last_name.clear();
        }
        let shared = name.bytes().zip(last_name.bytes()).take_while(|(a, b)| a == b).count();
        let shared = name.floor_char_boundary(shared);
        let entry: Entry = (address - *last_address, shared, &name[shared..]);
        postcard::to_io(&entry, &mut self.bytes).expect("a list takes any entry");
        name.clone_into(last_name);
        (*last_address, self.in_run) = (address, self.in_run + 1);
    }

    /// The last symbol that starts at or before `address`, with all of its names.
    pub fn before(&self, address: u64) -> Option<(u64, Vec<String>)> {
        let run = self.runs.partition_point(|(first, _)| *first <= address).checked_sub(1)?;
        let (mut start, position) = self.runs[run];
        let end = self.runs.get(run + 1).map_or(self.bytes.len(), |(_, position)| *position);
        let (mut rest, mut name, mut names) =
            (&self.bytes[position..end], String::new(), Vec::new());
        while let Ok(((distance, shared, tail), next)) = postcard::take_from_bytes::<Entry>(rest)
            && start + distance <= address
        {
            if distance != 0 {
                names.clear();
            } else if !name.is_empty() {
                names.push(name.clone());
            }
            name.truncate(shared);
            name.push_str(tail);
            (start, rest) = (start + distance, next);
        }
        names.push(name);
        Some((start, names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_finds_what_a_scan_of_the_plain_list_finds() {
        // Many symbols share an address, also where a run would end.
        let plain = Vec::from_iter(
            (0..500u64).map(|index| (10 + (index * index / 700) * 3, format!("é_{}", index * 7))),
        );
        let mut packed = PackedNames::default();
        plain.iter().for_each(|(address, name)| packed.push(*address, name));
        for address in 0..1200 {
            let start = plain.iter().map(|(start, _)| *start).rfind(|start| *start <= address);
            let names = |start| plain.iter().filter(move |(other, _)| *other == start);
            let expected =
                start.map(|start| (start, names(start).map(|(_, name)| name.clone()).collect()));
            assert_eq!(packed.before(address), expected, "at {address}");
        }
    }
}
