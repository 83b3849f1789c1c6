//! Reads what has been added to a file that another process is writing.

use super::code_map::CodeMap;
use crate::binaries::{Handle, Identity, file_access};
use crate::sys::Monotonic;

const CHUNK_BYTES: usize = 256 << 10;
/// At one go, so that one process cannot stall the others. The rest follows next time.
const MAX_CHUNKS: usize = 32;
const TAIL_BYTES: u64 = 32;

/// Takes what it can from some bytes, and returns how far to move on.
pub type Format = fn(&[u8], Monotonic, &mut CodeMap) -> u64;

#[derive(Default)]
pub struct Follower {
    position: u64,
    /// The inode, and the last bytes before `position`. They change if the file is written anew.
    seen: (u64, Vec<u8>),
    /// The file as it was when all of it had been read.
    finished: Option<Identity>,
}

fn look_at(file: &Handle, position: u64) -> Option<(u64, Vec<u8>)> {
    let length = position.min(TAIL_BYTES);
    Some((
        file.attributes.identity.inode,
        file_access::read(file, position - length, length as usize)?,
    ))
}

impl Follower {
    /// Returns whether more is waiting. The file is read and not mapped, so it may shrink meanwhile.
    pub fn catch_up(&mut self, file: &Handle, format: Format, into: &mut CodeMap) -> Option<bool> {
        let identity = file.attributes.identity;
        if self.finished == Some(identity) {
            return Some(false);
        }
        if look_at(file, self.position)? != self.seen {
            self.position = 0;
        }
        let written = Monotonic::now().minus(file.attributes.age());
        let mut chunks = 0;
        while self.position < identity.size && chunks < MAX_CHUNKS {
            let wanted = CHUNK_BYTES.min((identity.size - self.position) as usize);
            let chunk = file_access::read(file, self.position, wanted)?;
            let step = match format(&chunk, written, into) {
                // No line or record is this long, so it is not one that is still being written.
                0 if chunk.len() == CHUNK_BYTES => CHUNK_BYTES as u64,
                0 => break,
                step => step,
            };
            // Bytes that are not there yet could not be compared next time.
            if self.position + step > identity.size {
                break;
            }
            (self.position, chunks) = (self.position + step, chunks + 1);
        }
        self.seen = look_at(file, self.position)?;
        self.finished = (chunks < MAX_CHUNKS).then_some(identity);
        Some(chunks == MAX_CHUNKS)
    }
}
