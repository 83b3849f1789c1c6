//! Decodes a code object's table of lines. `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`
//! in CPython describe the three formats.

use crate::runtimes::interface::LineRuns;

/// Positions are byte offsets.
pub fn decode(minor: u8, table: &[u8], first_line: u32) -> LineRuns {
    let (mut end, mut line) = (0u32, first_line);
    let mut runs = LineRuns::new();
    let mut push = |bytes: u32, line| {
        end = end.saturating_add(bytes);
        match runs.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ => runs.push((end, line)),
        }
    };
    if minor >= 11 {
        // An entry starts at each byte whose top bit is set.
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let form = entry[0] >> 3 & 15;
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            push(2 * (u32::from(entry[0] & 7) + 1), (form != 15).then_some(line));
        }
        return runs;
    }
    for &[bytes, change] in table.as_chunks().0 {
        let before = line;
        let has_line = minor == 9 || change as i8 != i8::MIN;
        line = line.wrapping_add_signed(if has_line { (change as i8).into() } else { 0 });
        // In 3.9 a pair says where the next line starts, and in 3.10 how long the new line is.
        push(bytes.into(), has_line.then_some(if minor == 9 { before } else { line }));
    }
    push(u32::MAX, Some(line));
    runs
}

/// Six bits a byte, the lowest first. The number's own lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take(5).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value =
        bytes[..length].iter().rev().fold(0, |value, byte| value << 6 | i32::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::runtimes::interface::Code;

    fn line_at(lines: &LineRuns, offset: u32) -> Option<u32> {
        Code { lines: lines.clone(), ..Code::default() }.line_at(offset)
    }

    #[test]
    fn each_format_gives_the_line_of_an_instruction() {
        // Four bytes on line 11, and then four on line 9.
        for (minor, table) in [
            (9, &[0, 1, 4, 0xfe][..]),
            (10, &[4, 1, 4, 0xfe]),
            (11, &[0x80 | 11 << 3 | 1, 0, 0, 0x80 | 13 << 3 | 1, 5]),
        ] {
            let runs = decode(minor, table, 10);
            assert_eq!(
                [0, 2, 4, 6].map(|offset| line_at(&runs, offset)),
                [11, 11, 9, 9].map(Some),
                "3.{minor}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_bytes_give_runs_in_order_and_no_more_than_there_are_bytes(minor in 9..15u8, table: Vec<u8>, first_line: u32) {
            let runs = decode(minor, &table, first_line);
            prop_assert!(runs.len() <= table.len() + 1 && runs.is_sorted_by_key(|(end, _)| *end));
        }
    }
}
