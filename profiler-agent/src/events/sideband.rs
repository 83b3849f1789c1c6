//! Decodes perf's records of what processes do. `linux/perf_event.h` gives their layouts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use super::perf_samples::{Fields, SampleLayout};
use super::{Comm, Event, EventData, KernelCode, MappedRegion, Sample};
use crate::binaries::reach::MappedFile;
use crate::binaries::{Binaries, Origin};
use crate::ids::{FileOffset, Pid, Tid, address_range};
use crate::sys::Monotonic;

/// Unless it is a sample, its last 8 bytes are its time.
pub struct Record<'a> {
    kind: u32,
    misc: u16,
    body: &'a [u8],
}

/// The kernel stops a CPU's clock until its next tick, if samples come faster than it allows.
pub enum Throttle {
    /// The kernel has stopped a clock while this thread was running.
    Stopped {
        time: Monotonic,
        clock: u64,
        pid: Pid,
        tid: Tid,
    },
    Resumed {
        time: Monotonic,
        clock: u64,
    },
}

pub fn split(bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let mut fields = Fields(bytes);
    std::iter::from_fn(move || {
        let (kind, misc, size) = fields.record_header()?;
        Some(Record { kind, misc, body: fields.bytes(size)? })
    })
}

impl Record<'_> {
    fn at(&self, offset: usize) -> Option<Fields<'_>> {
        self.body.get(offset..).map(Fields)
    }

    fn u32(&self, offset: usize) -> Option<u32> {
        self.at(offset)?.u32()
    }

    fn pid(&self, offset: usize) -> Option<Pid> {
        self.u32(offset).map(Pid)
    }

    fn tid(&self, offset: usize) -> Option<Tid> {
        self.u32(offset).map(Tid)
    }

    fn u64(&self, offset: usize) -> Option<u64> {
        self.at(offset)?.u64()
    }

    fn text(&self, offset: usize) -> Option<&[u8]> {
        self.at(offset).map(Fields::text)
    }

    /// `None` for a sample, whose layout says where its time is.
    pub fn time(&self) -> Option<Monotonic> {
        let bytes = self.body.last_chunk().filter(|_| self.kind != abi::PERF_RECORD_SAMPLE)?;
        Some(Monotonic(u64::from_ne_bytes(*bytes)))
    }

    /// Only an event that has no BPF program writes samples to its ring.
    pub fn sample(&self, layout: &SampleLayout) -> Option<(Monotonic, Sample)> {
        let [time, _] =
            (self.kind == abi::PERF_RECORD_SAMPLE).then(|| layout.time_and_id(self.body, true))?;
        Some((Monotonic(time?), layout.sample(self.misc, self.body, None)?))
    }

    /// How many records the ring had no room for, if this one tells of that.
    pub fn lost_records(&self) -> Option<u64> {
        self.u64(8).filter(|_| self.kind == abi::PERF_RECORD_LOST)
    }

    pub fn throttle(&self) -> Option<Throttle> {
        let (time, clock) = (self.time()?, self.u64(16)?);
        match self.kind {
            abi::PERF_RECORD_THROTTLE => {
                Some(Throttle::Stopped { time, clock, pid: self.pid(24)?, tid: self.tid(28)? })
            }
            abi::PERF_RECORD_UNTHROTTLE => Some(Throttle::Resumed { time, clock }),
            _ => None,
        }
    }

    /// `None` for a record of no interest. `in_scope` is asked about a pid, with its parent if it
    /// is new, before any of its files is opened.
    pub fn decode(
        &self,
        binaries: &Arc<Binaries>,
        in_scope: &mut dyn FnMut(Pid, Option<Pid>) -> bool,
    ) -> Option<Event> {
        let time = self.time()?;
        let pid = self.pid(0)?;
        let data = match self.kind {
            abi::PERF_RECORD_MMAP2 if in_scope(pid, None) => {
                EventData::Map { pid, region: self.region(binaries)? }
            }
            abi::PERF_RECORD_COMM if self.tid(4)? == pid.first_thread() && in_scope(pid, None) => {
                let name = Comm::new(self.text(8)?);
                let is_exec = u32::from(self.misc) & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
                if is_exec {
                    EventData::Exec { pid, name }
                } else {
                    EventData::Rename { pid, name }
                }
            }
            abi::PERF_RECORD_FORK
                if self.tid(8)? == pid.first_thread() && in_scope(pid, self.pid(4)) =>
            {
                EventData::Fork { pid, parent: self.pid(4)?, parent_tid: self.tid(12)? }
            }
            abi::PERF_RECORD_EXIT if self.tid(8)? == pid.first_thread() && in_scope(pid, None) => {
                EventData::Exit { pid }
            }
            abi::PERF_RECORD_KSYMBOL => EventData::KernelCode(kernel_code(Fields(self.body))?),
            abi::PERF_RECORD_LOST => EventData::Gap,
            _ => return None,
        };
        Some(Event { time, data })
    }

    fn region(&self, binaries: &Arc<Binaries>) -> Option<MappedRegion> {
        let start = self.u64(8)?;
        let origin = Origin {
            pid: self.pid(0)?,
            tid: self.tid(4)?,
            addresses: address_range(start, start.checked_add(self.u64(16)?)?),
        };
        let file = MappedFile {
            device: libc::makedev(self.u32(32)?, self.u32(36)?),
            inode: self.u64(40)?,
            path: OsStr::from_bytes(self.text(64)?).into(),
        };
        Some(MappedRegion::open(binaries, origin, FileOffset(self.u64(24)?), file, self.time()))
    }
}

/// Code that is dropped keeps its name until other code takes its place, since samples of it may
/// still be on their way.
pub fn kernel_code(mut fields: Fields) -> Option<KernelCode> {
    let (start, length, flags) = (fields.u64()?, fields.u32()?, fields.u32()? >> 16);
    let code = KernelCode {
        addresses: start..start.checked_add(length.into())?,
        name: String::from_utf8_lossy(fields.text()).into(),
    };
    (flags & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0).then_some(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ring_tells_how_many_records_it_lost() {
        // The header, the event's id, the count, the pid and thread id, and the time.
        let words =
            |kind: u32| [40 << 48 | u64::from(kind), 7, 123, 0, 5].map(u64::to_ne_bytes).concat();
        let bytes = [words(abi::PERF_RECORD_LOST), words(abi::PERF_RECORD_EXIT)].concat();
        assert!(split(&bytes).map(|record| record.lost_records()).eq([Some(123), None]));
    }
}
