//! The records of a perf.data file or pipe, in time order. `perf.data-file-format.txt` in the
//! kernel's source describes the format.
//!
//! The crates for it give up on a file that is cut short, which is what a killed `perf` leaves.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::header::Header;
use crate::events::perf_samples::Fields;

/// Records that perf itself adds.
mod kind {
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUX_TRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_2: u32 = 83;
}

const PIPE_HEADER_BYTES: u64 = 16;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_EVENTS: u64 = 4096;
/// Old recordings have no rounds. Beyond this much, the older half is taken to be in order.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// What one compressed record may unpack to. perf compresses one ring's content at a time.
const MAX_UNPACKED_BYTES: usize = 256 << 20;

pub struct Record {
    pub kind: u32,
    pub misc: u16,
    pub body: Vec<u8>,
    pub time: Option<u64>,
    /// Its position among the header's events.
    pub event: usize,
}

pub struct Container<R> {
    input: BufReader<R>,
    pub header: Header,
    /// Of the data. `None` if it goes on to the end of the input.
    left: Option<u64>,
    pub is_cut: bool,
    has_ended: bool,
    waiting: Vec<Record>,
    waiting_bytes: usize,
    /// The latest time so far, and the latest before the last round. No later record is older than that.
    latest: [u64; 2],
    ready: VecDeque<Record>,
    unpacker: Decoder<'static>,
    /// A record may go on in the next compressed one.
    unpacked: Vec<u8>,
}

/// The kind, the flags and the size of the body.
fn record_header(bytes: [u8; 8]) -> Result<(u32, u16, usize)> {
    let header = Fields(&bytes).record_header();
    let (kind, misc, size) = header.context("is damaged: a record has no size; record it again")?;
    Ok((kind, misc, size as usize))
}

impl<R: Read + Seek> Container<R> {
    pub fn open(input: R) -> Result<Self> {
        let mut container = Self {
            input: BufReader::with_capacity(256 << 10, input),
            header: Header::default(),
            left: None,
            is_cut: false,
            has_ended: false,
            waiting: Vec::new(),
            waiting_bytes: 0,
            latest: [0; 2],
            ready: VecDeque::new(),
            unpacker: Decoder::new()?,
            unpacked: Vec::new(),
        };
        let start = container
            .read_header()
            .context("is cut short or damaged in its header; record it again")?;
        container.input.seek(SeekFrom::Start(start))?;
        Ok(container)
    }

    fn section(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(size).filter(|size| *size <= MAX_SECTION_BYTES)? as usize];
        let input = self.input.get_mut();
        input
            .seek(SeekFrom::Start(offset))
            .and_then(|_| input.read_exact(&mut bytes))
            .ok()
            .map(|()| bytes)
    }

    /// Returns where the records start.
    fn read_header(&mut self) -> Option<u64> {
        if Fields(&self.section(8, 8)?).u64()? == PIPE_HEADER_BYTES {
            return Some(PIPE_HEADER_BYTES);
        }
        let words = Vec::from_iter(Fields(&self.section(16, 88)?).words(11)?);
        let [entry_bytes, events_at, events_bytes, data_at, data_bytes, _, _, features, ..] =
            words[..]
        else {
            return None;
        };
        let entry_bytes = Some(entry_bytes)
            .filter(|size| *size > 16 && events_bytes / size <= MAX_EVENTS)?
            as usize;
        for entry in self.section(events_at, events_bytes)?.chunks_exact(entry_bytes) {
            let (attributes, mut ids) =
                (&entry[..entry_bytes - 16], Fields(&entry[entry_bytes - 16..]));
            let ids = self.section(ids.u64()?, ids.u64()?)?;
            self.header.add_event(attributes, Fields(&ids).words(ids.len() as u64 / 8)?);
        }
        // perf fills in the size as it ends.
        self.left = Some(data_bytes).filter(|size| *size > 0);
        self.is_cut = self.left.is_none()
            || self.read_features(data_at.checked_add(data_bytes)?, features).is_none();
        Some(data_at)
    }

    fn read_features(&mut self, offset: u64, present: u64) -> Option<()> {
        let index = self.section(offset, 16 * u64::from(present.count_ones()))?;
        let mut index = Fields(&index);
        for number in (0..64).filter(|number| present >> number & 1 != 0) {
            let (offset, size) = (index.u64()?, index.u64()?);
            if size <= MAX_SECTION_BYTES {
                let section = self.section(offset, size)?;
                self.header.add_feature(number, Fields(&section));
            }
        }
        Some(())
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while self.ready.is_empty() && !self.has_ended {
            self.has_ended = match self.read_record() {
                Err(error)
                    if error
                        .downcast_ref::<std::io::Error>()
                        .is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof) =>
                {
                    self.is_cut = true;
                    true
                }
                has_more => !has_more?,
            };
            if self.has_ended {
                self.release(u64::MAX);
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Returns whether there was one.
    fn read_record(&mut self) -> Result<bool> {
        if self.left.map_or_else(
            || std::io::BufRead::fill_buf(&mut self.input).map(<[u8]>::is_empty),
            |left| Ok(left == 0),
        )? {
            return Ok(false);
        }
        let mut first = [0; 8];
        self.input.read_exact(&mut first)?;
        let (kind, misc, size) = record_header(first)?;
        let mut body = vec![0; size];
        self.input.read_exact(&mut body)?;
        let mut fields = Fields(&body);
        // These two are followed by data that their size leaves out.
        let beyond = match kind {
            kind::TRACING_DATA => fields.u32().map_or(0, u64::from),
            kind::AUX_TRACE => fields.u64().unwrap_or(0),
            _ => 0,
        };
        self.input.seek_relative(beyond.try_into()?)?;
        self.left =
            self.left.map(|left| left.saturating_sub(beyond).saturating_sub(8 + size as u64));
        match kind {
            kind::COMPRESSED => self.unpack(&body)?,
            kind::COMPRESSED_2 => {
                self.unpack(fields.u64().and_then(|size| fields.bytes(size)).unwrap_or_default())?
            }
            _ => self.take(kind, misc, body),
        }
        ensure!(
            self.header.events.len() as u64 <= MAX_EVENTS,
            "has over {MAX_EVENTS} events; record fewer"
        );
        Ok(true)
    }

    fn unpack(&mut self, packed: &[u8]) -> Result<()> {
        let (mut input, mut bytes) = (InBuffer::around(packed), std::mem::take(&mut self.unpacked));
        loop {
            bytes.reserve(256 << 10);
            let filled = bytes.len();
            if let Err(error) =
                self.unpacker.run(&mut input, &mut OutBuffer::around_pos(&mut bytes, filled))
            {
                bail!("is damaged: {error}; record it again");
            }
            ensure!(
                bytes.len() <= MAX_UNPACKED_BYTES,
                "has a record that unpacks to over {} MiB; record it with a smaller -m",
                MAX_UNPACKED_BYTES >> 20
            );
            if input.pos() == packed.len() && bytes.len() < bytes.capacity() {
                break;
            }
        }
        let mut rest = &bytes[..];
        while let Some((first, after)) = rest.split_first_chunk()
            && let (kind, misc, size) = record_header(*first)?
            && let Some((body, after)) = after.split_at_checked(size)
        {
            self.take(kind, misc, body.into());
            rest = after;
        }
        bytes.drain(..bytes.len() - rest.len());
        self.unpacked = bytes;
        Ok(())
    }

    fn take(&mut self, kind: u32, misc: u16, body: Vec<u8>) {
        if kind == kind::FINISHED_ROUND {
            let [latest, before] = self.latest;
            self.latest = [latest; 2];
            return self.release(before);
        }
        if kind >= kind::ATTRIBUTES {
            self.describe(kind, misc, &body);
            return;
        }
        let (time, event) = self.header.place(&body, kind == PERF_RECORD_SAMPLE);
        let record = Record { kind, misc, body, time, event };
        // What perf made up for the processes that were already there has no time, and comes first.
        let Some(time) = time.filter(|time| (1..u64::MAX).contains(time)) else {
            return self.ready.push_back(Record { time: None, ..record });
        };
        self.latest[0] = self.latest[0].max(time);
        self.waiting_bytes += size_of::<Record>() + record.body.len();
        self.waiting.push(record);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.waiting.sort_by_key(|record| record.time);
            self.release(self.waiting[self.waiting.len() / 2].time.unwrap_or(0));
        }
    }

    /// A pipe has its header among its records.
    fn describe(&mut self, kind: u32, misc: u16, body: &[u8]) -> Option<()> {
        const NAME: u64 = 2;
        let mut fields = Fields(body);
        match kind {
            kind::ATTRIBUTES => {
                let attributes = fields.bytes(Fields(body.get(4..)?).u32()?.into())?;
                self.header.add_event(attributes, fields.words(fields.0.len() as u64 / 8)?);
            }
            kind::FEATURE => self.header.add_feature(fields.u64()?, fields)?,
            kind::BUILD_ID => self.header.add_build_id(misc, fields)?,
            kind::EVENT_UPDATE if fields.u64()? == NAME => {
                self.header.rename(fields.u64()?, fields.text())
            }
            _ => {}
        }
        Some(())
    }

    fn release(&mut self, until: u64) {
        self.waiting.sort_by_key(|record| record.time);
        let count = self.waiting.partition_point(|record| record.time <= Some(until));
        self.waiting_bytes -= self.waiting[..count]
            .iter()
            .map(|record| size_of::<Record>() + record.body.len())
            .sum::<usize>();
        self.ready.extend(self.waiting.drain(..count));
    }
}
