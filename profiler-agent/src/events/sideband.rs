//! Decodes perf's records of what processes do. `linux/perf_event.h` gives their layouts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as abi;

use super::{Comm, Event, KernelCode, Region, What, until_nul};
use crate::binaries::reach::Described;
use crate::binaries::{Binaries, Origin};
use crate::kernel::Monotonic;

/// One record, whose last 8 bytes are its time.
pub struct Record<'a> {
    kind: u32,
    misc: u16,
    body: &'a [u8],
}

pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (kind, misc) = (u32::from_ne_bytes(at(bytes, 0)?), u16::from_ne_bytes(at(bytes, 4)?));
        let (record, rest) = bytes.split_at_checked(u16::from_ne_bytes(at(bytes, 6)?).into())?;
        bytes = rest;
        Some(Record { kind, misc, body: record.get(8..)? })
    })
}

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

impl Record<'_> {
    fn u32(&self, offset: usize) -> Option<u32> {
        at(self.body, offset).map(u32::from_ne_bytes)
    }

    fn u64(&self, offset: usize) -> Option<u64> {
        at(self.body, offset).map(u64::from_ne_bytes)
    }

    fn text(&self, offset: usize) -> Option<&[u8]> {
        self.body.get(offset..).map(until_nul)
    }

    /// `None` for a record of no interest. `in_scope` is asked about a pid, with its parent if it
    /// is new, before any of its files is opened.
    pub fn decode(
        &self,
        binaries: &Binaries,
        in_scope: &mut dyn FnMut(u32, Option<u32>) -> bool,
    ) -> Option<Event> {
        let time = Monotonic(u64::from_ne_bytes(*self.body.last_chunk()?));
        let pid = self.u32(0)?;
        let what = match self.kind {
            abi::PERF_RECORD_MMAP2 if in_scope(pid, None) => {
                What::Map { pid, region: self.region(binaries)? }
            }
            abi::PERF_RECORD_COMM if self.u32(4)? == pid && in_scope(pid, None) => {
                let name = Comm::new(self.text(8)?);
                let is_exec = u32::from(self.misc) & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
                if is_exec { What::Exec { pid, name } } else { What::Rename { pid, name } }
            }
            abi::PERF_RECORD_FORK if self.u32(8)? == pid && in_scope(pid, self.u32(4)) => {
                What::Fork { pid, parent: self.u32(4)?, parent_tid: self.u32(12)? }
            }
            abi::PERF_RECORD_EXIT if self.u32(8)? == pid && in_scope(pid, None) => {
                What::Exit { pid }
            }
            abi::PERF_RECORD_KSYMBOL => What::KernelCode(self.kernel_code()?),
            abi::PERF_RECORD_LOST => What::Gap,
            _ => return None,
        };
        Some(Event { time, what })
    }

    fn region(&self, binaries: &Binaries) -> Option<Region> {
        let start = self.u64(8)?;
        let origin = Origin {
            pid: self.u32(0)?,
            tid: self.u32(4)?,
            addresses: start..start.checked_add(self.u64(16)?)?,
        };
        let file = Described {
            device: libc::makedev(self.u32(32)?, self.u32(36)?),
            inode: self.u64(40)?,
            path: OsStr::from_bytes(self.text(64)?).into(),
        };
        Some(Region::open(binaries, origin, self.u64(24)?, file))
    }

    /// Code that is dropped keeps its name until other code takes its place, since samples of it
    /// may still be on their way.
    fn kernel_code(&self) -> Option<KernelCode> {
        let flags = u16::from_ne_bytes(at(self.body, 14)?);
        let start = self
            .u64(0)
            .filter(|_| u32::from(flags) & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0)?;
        let name = String::from_utf8_lossy(self.text(16)?).into_owned();
        Some(KernelCode { addresses: start..start.checked_add(self.u32(8)?.into())?, name })
    }
}
