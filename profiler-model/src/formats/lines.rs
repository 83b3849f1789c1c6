//! The lines of a text format.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};

/// A folded stack of 1,000 frames, each with the longest name, fits.
pub const MAX_LINE_BYTES: u64 = 8 << 20;
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// `visit` gets each line with its number, and without the white space at its end.
pub fn for_each(
    input: &mut dyn BufRead,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if input.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        ensure!(
            line.len() as u64 <= MAX_LINE_BYTES,
            "has a line of over {} MiB, line {number}; check that it is a profile",
            MAX_LINE_BYTES >> 20
        );
        visit(number, line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii_end())?;
    }
    Ok(())
}
