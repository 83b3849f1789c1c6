//! The records of a perf.data file, pipe or directory, in time order. `perf.data-file-format.txt`
//! and `perf.data-directory-format.txt` in the kernel's source describe the formats.
//!
//! The crates for it give up on a file that is cut short, which is what a killed `perf` leaves.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::header::{Header, feature};
use super::stream::{Input, Stream, kind};
use crate::events::perf_samples::Fields;

const PIPE_HEADER_BYTES: u64 = 16;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_EVENTS: u64 = 4096;
/// Old recordings have no rounds. Beyond this much, the older half is taken to be in order.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// A directory has no rounds either, so one is made after this many reads.
const READS_IN_A_ROUND: u64 = 1024;

pub struct Record {
    pub kind: u32,
    pub misc: u16,
    pub body: Vec<u8>,
    pub time: Option<u64>,
    /// Its position among the header's events.
    pub event: usize,
}

pub struct Container<'a> {
    /// The file with the header, and in a directory one more for each of perf's rings.
    streams: Vec<Stream<'a>>,
    /// The latest time and the position of each stream that has not ended. The one that is furthest
    /// behind is read next, so that few records have to wait.
    turns: BinaryHeap<Reverse<(u64, usize)>>,
    reads: u64,
    pub header: Header,
    pub is_cut: bool,
    waiting: Vec<Record>,
    waiting_bytes: usize,
    latest: u64,
    /// The time at which the last round ended. Once the next has ended, no older record can follow.
    round: u64,
    ready: VecDeque<Record>,
}

fn section(input: &mut dyn Input, offset: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; Some(size).filter(|size| *size <= MAX_SECTION_BYTES)? as usize];
    input.seek(SeekFrom::Start(offset)).and_then(|_| input.read_exact(&mut bytes)).ok()?;
    Some(bytes)
}

/// The N of each file `data.N`, in order.
fn part_numbers(directory: &Path) -> io::Result<Vec<usize>> {
    let mut numbers = Vec::new();
    for entry in directory.read_dir()? {
        let name = entry?.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("data."));
        numbers.extend(number.and_then(|number| number.parse::<usize>().ok()));
    }
    numbers.sort();
    numbers.dedup();
    Ok(numbers)
}

impl<'a> Container<'a> {
    /// `directory` is the one that `input` is in, if it is a file.
    pub fn open(mut input: impl Input + 'a, directory: Option<&Path>) -> Result<Self> {
        let mut container = Self {
            streams: Vec::new(),
            turns: BinaryHeap::new(),
            reads: 0,
            header: Header::default(),
            is_cut: false,
            waiting: Vec::new(),
            waiting_bytes: 0,
            latest: 0,
            round: 0,
            ready: VecDeque::new(),
        };
        let (start, size) = container
            .read_header(&mut input)
            .context("is cut short or damaged in its header; record it again")?;
        input.seek(SeekFrom::Start(start))?;
        container.streams.push(Stream::new(input, size)?);
        if container.header.has_parts {
            container.open_parts(directory)?;
        }
        container.turns.extend((0..container.streams.len()).map(|index| Reverse((0, index))));
        Ok(container)
    }

    fn open_parts(&mut self, directory: Option<&Path>) -> Result<()> {
        let numbers = directory.map(part_numbers).transpose()?.unwrap_or_default();
        let directory = directory.filter(|_| !numbers.is_empty()).context(
            "is only the header of a recording by `perf record --threads`, whose samples are in files named data.N; give -i the directory that has them all",
        )?;
        for (expected, number) in numbers.into_iter().enumerate() {
            ensure!(number == expected, "lacks its part data.{expected}; copy the directory again");
            let part = File::open(directory.join(format!("data.{number}")))?;
            self.streams.push(Stream::new(part, None)?);
        }
        Ok(())
    }

    /// Returns where the records start, and their size if it is known.
    fn read_header(&mut self, input: &mut dyn Input) -> Option<(u64, Option<u64>)> {
        if Fields(&section(input, 8, 8)?).u64()? == PIPE_HEADER_BYTES {
            return Some((PIPE_HEADER_BYTES, None));
        }
        let words = Vec::from_iter(Fields(&section(input, 16, 88)?).words(11)?);
        let [entry_bytes, events_at, events_bytes, data_at, data_bytes, _, _, features, ..] =
            words[..]
        else {
            return None;
        };
        let entry_bytes = Some(entry_bytes)
            .filter(|size| *size > 16 && events_bytes / size <= MAX_EVENTS)?
            as usize;
        for entry in section(input, events_at, events_bytes)?.chunks_exact(entry_bytes) {
            let (attributes, mut ids) =
                (&entry[..entry_bytes - 16], Fields(&entry[entry_bytes - 16..]));
            let ids = section(input, ids.u64()?, ids.u64()?)?;
            self.header.add_event(attributes, Fields(&ids).words(ids.len() as u64 / 8)?);
        }
        // perf fills in the size and the features as it ends. Before that, only their bits are there.
        self.header.has_parts = features >> feature::DIRECTORY & 1 != 0;
        self.is_cut = data_bytes == 0
            || self.read_features(input, data_at.checked_add(data_bytes)?, features).is_none();
        Some((data_at, Some(data_bytes).filter(|size| *size > 0)))
    }

    fn read_features(&mut self, input: &mut dyn Input, offset: u64, present: u64) -> Option<()> {
        let index = section(input, offset, 16 * u64::from(present.count_ones()))?;
        let mut index = Fields(&index);
        for number in (0..64).filter(|number| present >> number & 1 != 0) {
            let (offset, size) = (index.u64()?, index.u64()?);
            if size <= MAX_SECTION_BYTES {
                self.header.add_feature(number, Fields(&section(input, offset, size)?));
            }
        }
        Some(())
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while self.ready.is_empty()
            && let Some(Reverse((behind, index))) = self.turns.pop()
        {
            self.reads += 1;
            if self.header.has_parts && self.reads.is_multiple_of(READS_IN_A_ROUND) {
                self.end_round(behind);
            }
            if let Some(latest) = self.read_from(index)? {
                self.turns.push(Reverse((behind.max(latest), index)));
            } else if self.turns.is_empty() {
                self.release(u64::MAX);
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Returns the latest time among the records that it read, or `None` at the stream's end.
    fn read_from(&mut self, index: usize) -> Result<Option<u64>> {
        let (mut streams, mut latest) = (std::mem::take(&mut self.streams), 0);
        let has_more = streams[index].read(&mut |kind, misc, body| {
            latest = latest.max(self.take(kind, misc, body).unwrap_or(0));
        });
        self.streams = streams;
        ensure!(
            self.header.events.len() as u64 <= MAX_EVENTS,
            "has over {MAX_EVENTS} events; record fewer"
        );
        let is_cut = |error: &io::Error| error.kind() == ErrorKind::UnexpectedEof;
        match has_more {
            Err(error) if error.downcast_ref().is_some_and(is_cut) => {
                self.is_cut = true;
                Ok(None)
            }
            has_more => Ok(has_more?.then_some(latest)),
        }
    }

    fn end_round(&mut self, time: u64) {
        let before = std::mem::replace(&mut self.round, time);
        self.release(before);
    }

    /// Returns the record's time.
    fn take(&mut self, kind: u32, misc: u16, body: Vec<u8>) -> Option<u64> {
        if kind == kind::FINISHED_ROUND && !self.header.has_parts {
            self.end_round(self.latest);
        }
        if kind >= kind::ATTRIBUTES {
            self.describe(kind, misc, &body);
            return None;
        }
        let (time, event) = self.header.place(&body, kind == PERF_RECORD_SAMPLE);
        let record = Record { kind, misc, body, time, event };
        // What perf made up for the processes that were already there has no time, and comes first.
        let Some(time) = time.filter(|time| (1..u64::MAX).contains(time)) else {
            self.ready.push_back(Record { time: None, ..record });
            return None;
        };
        self.latest = self.latest.max(time);
        self.waiting_bytes += size_of::<Record>() + record.body.len();
        self.waiting.push(record);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.waiting.sort_by_key(|record| record.time);
            self.release(self.waiting[self.waiting.len() / 2].time.unwrap_or(0));
        }
        Some(time)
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
