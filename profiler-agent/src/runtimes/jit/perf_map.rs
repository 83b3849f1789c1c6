//! Perf maps: a line of `START SIZE name` for each piece of code, with the numbers in hexadecimal.

use super::code_map::CodeMap;
use crate::sys::Monotonic;

/// `pid` is as the process's own namespace numbers it.
pub fn perf_map_path(pid: u32) -> std::path::PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

/// Adds the whole lines of `bytes`, and returns how many bytes that took. A line that makes no sense
/// is skipped. Lines carry no time, so `written` stands for all.
pub fn read(bytes: &[u8], written: Monotonic, into: &mut CodeMap) -> u64 {
    let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    for line in bytes[..whole].split(|byte| *byte == b'\n') {
        if let Some((start, size, name)) = fields(line.trim_ascii()) {
            into.insert(start..start.saturating_add(size), name, written);
        }
    }
    whole as u64
}

fn fields(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some((start, size, name))
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(digits).ok()?.trim_start_matches("0x").trim_start_matches("0X");
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_bad_line_is_skipped_and_half_a_line_waits() {
        let (text, mut map) =
            (b"0x10 0x8 a b\r\n\nnonsense\n20\t8  c\n30 8 hal", CodeMap::default());
        assert_eq!(read(text, Monotonic(0), &mut map), text.len() as u64 - 8);
        let names =
            [0x17, 0x20, 0x30].map(|address| map.find(address, Monotonic(0)).map(|name| &**name));
        assert_eq!(names, [Some("a b"), Some("c"), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn reading_in_two_parts_gives_what_reading_at_once_does(text in "([0-9a-f]{0,2} [0-9a-f] [a-z ]{0,3}\n?){0,20}", cut: prop::sample::Index) {
            let (bytes, now) = (text.as_bytes(), Monotonic(0));
            let (mut at_once, mut in_parts) = (CodeMap::default(), CodeMap::default());
            read(bytes, now, &mut at_once);
            let taken = read(&bytes[..cut.index(bytes.len() + 1)], now, &mut in_parts);
            read(&bytes[taken as usize..], now, &mut in_parts);
            prop_assert!((0..0x110).all(|address| at_once.find(address, now) == in_parts.find(address, now)));
        }
    }
}
