//! Reads the executable mappings in `/proc/PID/maps`.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use crate::binaries::reach::MappedFile;
use crate::ids::{FileOffset, RuntimeAddress, address_range};

const HUGE_PAGE_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub struct Entry {
    pub addresses: Range<RuntimeAddress>,
    pub file_offset: FileOffset,
    pub file: MappedFile,
    is_executable: bool,
}

/// Some programs, such as Node.js with `--use-largepages`, copy their own code to anonymous huge
/// pages at the same addresses. Such a copy still means what the file did.
pub fn fills_huge_pages(addresses: &Range<RuntimeAddress>) -> bool {
    [addresses.start, addresses.end].iter().all(|address| address.0.is_multiple_of(HUGE_PAGE_BYTES))
}

/// `program` is where exec put the code of the program itself.
pub fn executable(
    lines: impl Iterator<Item = Vec<u8>>,
    program: &Range<RuntimeAddress>,
) -> impl Iterator<Item = Entry> {
    let mut before: Option<Entry> = None;
    lines.filter_map(move |line| {
        let mut entry = parse(&line)?;
        let is_moved_code = entry.file.is_anonymous()
            && fills_huge_pages(&entry.addresses)
            && program.contains(&entry.addresses.start);
        if let Some(file) = before.take().filter(|before| {
            is_moved_code && before.is_executable && before.addresses.end == entry.addresses.start
        }) {
            entry.file_offset = file.file_offset + (file.addresses.end - file.addresses.start);
            entry.file = file.file;
        }
        before = entry.is_executable.then(|| entry.clone());
        entry.is_executable.then_some(entry)
    })
}

/// From a line like `1000-2000 r-xp 00001000 fe:00 42    /a path`, which need not be UTF-8.
fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), is_executable) = (text()?.split_once('-')?, text()?.contains('x'));
    let (file_offset, (major, minor), inode) =
        (hex(text()?)?, text()?.split_once(':')?, text()?.parse().ok()?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    let file =
        MappedFile { path, device: libc::makedev(hex(major)? as u32, hex(minor)? as u32), inode };
    Some(Entry {
        addresses: address_range(hex(start)?, hex(end)?),
        file_offset: FileOffset(file_offset),
        file,
        is_executable,
    })
}
