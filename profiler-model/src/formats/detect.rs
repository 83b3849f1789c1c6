//! Tells a file's format by its content.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail};

use super::{capture, folded, lines, perf_script};

/// Enough to get past the header that perf prints for a large machine.
const HEAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Capture,
    PerfData,
    PerfScript,
    Folded,
    Pprof,
}

/// The start of a file, up to the end of a line, because a folded stack is told by how it ends.
/// An error after the first byte is left to show when the file is read in full.
pub fn head(input: impl Read) -> Result<Vec<u8>> {
    let (mut input, mut head) = (BufReader::new(input), Vec::new());
    let read = (input.by_ref().take(HEAD_BYTES).read_to_end(&mut head))
        .and_then(|_| input.take(lines::MAX_LINE_BYTES).read_until(b'\n', &mut head));
    match read {
        Err(error) if head.is_empty() => Err(error.into()),
        _ => Ok(head),
    }
}

pub fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&[0x1f, 0x8b])
}

/// From the start of a file that has been unpacked. An error completes a sentence about the file.
pub fn content(head: &[u8]) -> Result<Content> {
    const LINES_JUDGED: usize = 200;
    let text = head.strip_prefix(lines::BYTE_ORDER_MARK).unwrap_or(head);
    match head {
        _ if text.trim_ascii().is_empty() => bail!("is empty; record it again"),
        _ if head.starts_with(capture::MAGIC) => return Ok(Content::Capture),
        _ if head.starts_with(b"PERFILE2") => return Ok(Content::PerfData),
        _ if head.starts_with(b"2ELIFREP") => {
            bail!("is a big-endian perf.data; run `perf script` on it, and read that")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("is text in UTF-16; save it as UTF-8"),
        // A protobuf's field numbers and lengths are mostly such bytes.
        _ if head.iter().take(256).any(|byte| *byte < b'\t') => return Ok(Content::Pprof),
        _ if text.trim_ascii().contains(&b'\r') && !text.contains(&b'\n') => {
            bail!("ends its lines with CR alone; save it with LF or CRLF")
        }
        _ => {}
    }
    let text = String::from_utf8_lossy(text);
    let lines = text
        .lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && !line.starts_with("# "))
        .take(LINES_JUDGED);
    let script = lines.clone().filter(|line| perf_script::could_hold(line)).count();
    match lines.filter(|line| folded::split(line).is_some()).count() {
        folded if folded > script => Ok(Content::Folded),
        _ if script > 0 || text.starts_with("# ====") => Ok(Content::PerfScript),
        _ if text.lines().any(|line| line.len() as u64 > lines::MAX_LINE_BYTES) => bail!(
            "has a line of over {} MiB; check that it is a profile",
            lines::MAX_LINE_BYTES >> 20
        ),
        _ => bail!(
            "is of no known format; -i reads captures, pprof, folded stacks, perf script text and perf.data"
        ),
    }
}
