//! jitdump files. `tools/perf/Documentation/jitdump-specification.txt` in Linux defines them.

use super::code_map::{CodeMap, MAX_NAME_BYTES};
use crate::sys::Monotonic;

const MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// A record's kind, size and time.
const PREFIX_BYTES: usize = 16;
const NAME: usize = 56;

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Adds the records that start in `bytes`, and returns where the next one starts, which may be
/// past the end. `written` stands for a record's time if that is by another clock.
pub fn read(bytes: &[u8], written: Monotonic, into: &mut CodeMap) -> u64 {
    let mut position = 0;
    while let Some(size) = bytes.get(position..).and_then(|rest| record(rest, written, into)) {
        position += size;
    }
    position as u64
}

fn record(bytes: &[u8], written: Monotonic, into: &mut CodeMap) -> Option<usize> {
    let (small, word) = (
        |offset| at(bytes, offset).map(u32::from_le_bytes),
        |offset| at(bytes, offset).map(u64::from_le_bytes),
    );
    let kind = small(0)?;
    let size = Some(small(if kind == MAGIC { 8 } else { 4 })? as usize)
        .filter(|size| *size >= PREFIX_BYTES)?;
    // The machine code that follows the name is not needed.
    let needed = bytes.get(..size.min(NAME + MAX_NAME_BYTES))?;
    let since = Monotonic(word(8)?).min(written);
    match kind {
        CODE_LOAD if size > NAME => {
            let name = needed[NAME..].split(|byte| *byte == 0).next()?;
            into.insert(word(32)?..word(32)?.saturating_add(word(40)?), name, since);
        }
        CODE_MOVE if size >= 56 => {
            if let Some(name) = into.find(word(32)?, since).cloned() {
                into.insert(word(40)?..word(40)?.saturating_add(word(48)?), name.as_bytes(), since);
            }
        }
        _ => {}
    }
    Some(size)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn example() -> Vec<u8> {
        let words =
            |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let header = words(&[1 << 32 | u64::from(MAGIC), 40, 0, 0, 0]);
        let load =
            [words(&[64 << 32, 5, 0, 0x100, 0x100, 3, 1]), b"work\0\x90\x90\xc3".to_vec()].concat();
        [header, load, words(&[64 << 32 | 1, 6, 0, 0x200, 0x100, 0x200, 3, 1])].concat()
    }

    #[test]
    fn code_keeps_its_name_when_it_moves_and_half_a_record_waits() {
        let (bytes, mut map) = (example(), CodeMap::default());
        assert_eq!(read(&bytes[..150], Monotonic(9), &mut map), 104);
        assert_eq!(read(&bytes[104..], Monotonic(9), &mut map), 64);
        assert_eq!(
            [0x102, 0x202, 0x203]
                .map(|address| map.find(address, Monotonic(7)).map(|name| &**name)),
            [Some("work"), Some("work"), None]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_damaged_file_adds_no_more_than_it_holds(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
            let (mut bytes, mut map) = (example(), CodeMap::default());
            damage.into_iter().for_each(|(position, byte)| *position.get_mut(&mut bytes) = byte);
            read(&bytes, Monotonic(9), &mut map);
            prop_assert!(map.bytes() < 8 * bytes.len());
        }
    }
}
