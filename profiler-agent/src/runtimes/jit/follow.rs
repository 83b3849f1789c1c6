//! Reads what has been added to a file that another process is writing.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::code_map::CodeMap;
use crate::kernel::Monotonic;

const CHUNK_BYTES: usize = 256 << 10;
/// At one go, so that one process cannot stall the others. The rest follows next time.
const MAX_CHUNKS: usize = 32;

/// Takes what it can from some bytes, and returns how far to move on.
pub type Format = fn(&[u8], Monotonic, &mut CodeMap) -> u64;

#[derive(Default)]
pub struct Follower {
    position: u64,
    /// The inode, and the last bytes before `position`. They change if the file is written anew.
    seen: (u64, [u8; 32]),
}

fn look_at(file: &File, inode: u64, position: u64) -> (u64, [u8; 32]) {
    let mut tail = [0; 32];
    let length = position.min(32);
    let _ = file.read_at(&mut tail[..length as usize], position - length);
    (inode, tail)
}

impl Follower {
    /// Returns whether more is waiting. The file is read and not mapped, so it may shrink meanwhile.
    pub fn catch_up(&mut self, file: &File, format: Format, into: &mut CodeMap) -> Option<bool> {
        let metadata = file.metadata().ok()?;
        if look_at(file, metadata.ino(), self.position) != self.seen {
            self.position = 0;
        }
        let written =
            Monotonic::now().minus(metadata.modified().ok()?.elapsed().unwrap_or_default());
        let mut chunks = 0;
        while self.position < metadata.len() && chunks < MAX_CHUNKS {
            let mut chunk = vec![0; CHUNK_BYTES.min((metadata.len() - self.position) as usize)];
            let length = file.read_at(&mut chunk, self.position).ok()?;
            let step = match format(&chunk[..length], written, into) {
                // No line or record is this long, so it is not one that is still being written.
                0 if length == CHUNK_BYTES => length as u64,
                0 => break,
                step => step,
            };
            // Bytes that are not there yet could not be compared next time.
            if self.position + step > metadata.len() {
                break;
            }
            (self.position, chunks) = (self.position + step, chunks + 1);
        }
        self.seen = look_at(file, metadata.ino(), self.position);
        Some(chunks == MAX_CHUNKS)
    }
}
