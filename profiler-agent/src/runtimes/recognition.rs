//! Tells which runtime a file is. It runs in a worker.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::RUNTIMES;
use crate::elf::{Elf, Segments};
use crate::events::Region;

#[derive(Clone, Serialize, Deserialize)]
pub enum Recognition {
    Runtime(RuntimeFile),
    /// See [`super::Runtime::starts_coroutines`].
    CoroutineLibrary,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RuntimeFile {
    /// Its position in [`RUNTIMES`].
    pub(super) runtime: usize,
    pub(super) facts: Vec<u8>,
    /// The file offsets of each segment of code, and its address in the file.
    code: Vec<(Range<u64>, u64)>,
}

pub fn recognise(elf: &Elf, segments: &Segments) -> Option<Recognition> {
    let code = segments.all().iter().filter(|segment| segment.executable);
    let code = code.map(|part| (part.offset..part.offset.saturating_add(part.size), part.address));
    RUNTIMES.iter().enumerate().find_map(|(runtime, known)| {
        if known.starts_coroutines(elf) {
            return Some(Recognition::CoroutineLibrary);
        }
        let facts = known.recognise(elf, segments)?;
        Some(Recognition::Runtime(RuntimeFile { runtime, facts, code: code.clone().collect() }))
    })
}

impl RuntimeFile {
    /// What turns the file's own addresses into those of a process that has this mapping of it.
    pub(super) fn load_bias(&self, region: &Region) -> Option<u64> {
        let mapped = region.file_offset.0..region.file_offset_of(region.addresses.end).0;
        let mut code = self.code.iter();
        let (offsets, address) =
            code.find(|(part, _)| part.start < mapped.end && mapped.start < part.end)?;
        Some(region.bias().wrapping_add(offsets.start).wrapping_sub(*address))
    }
}
