//! What a recording says about itself: its events, its machine and its binaries.

use std::collections::HashMap;

use perf_event_open_sys::bindings::{self as abi};
use profiler_model::time::UnixNanos;

use crate::events::perf_samples::{Fields, SampleLayout};

pub mod feature {
    pub const BUILD_IDS: u64 = 2;
    pub const HOST_NAME: u64 = 3;
    pub const ARCHITECTURE: u64 = 6;
    pub const EVENTS: u64 = 12;
    pub const DIRECTORY: u64 = 24;
    pub const CLOCK: u64 = 29;
}

const HARDWARE: [&str; 7] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
];
const SOFTWARE: [&str; 7] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
];

pub struct EventType {
    pub name: String,
    pub layout: SampleLayout,
    /// perf asks for this when it records a command of its own, from the start.
    pub starts_on_exec: bool,
}

#[derive(Default)]
pub struct Header {
    pub events: Vec<EventType>,
    /// The position in `events`, by the ids that records carry.
    by_id: HashMap<u64, usize>,
    /// The build id of each binary, by its path.
    pub build_ids: HashMap<Vec<u8>, Vec<u8>>,
    pub host_name: Option<Vec<u8>>,
    pub architecture: Option<Vec<u8>>,
    /// The wall time at which the recording's clock read 0. Only `perf record -k` tells it.
    pub epoch: Option<UnixNanos>,
    /// Whether the samples are in files beside this one, as `perf record --threads` writes them.
    pub has_parts: bool,
}

/// Its length, and then that many bytes.
fn string<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let length = fields.u32()?;
    Some(Fields(fields.bytes(length.into())?).text())
}

impl Header {
    /// From a `perf_event_attr`, which has grown over the years.
    pub fn add_event(&mut self, attributes: &[u8], ids: impl Iterator<Item = u64>) {
        let word = |offset: usize| {
            attributes.get(offset..).and_then(|rest| Fields(rest).u64()).unwrap_or(0)
        };
        let (kind, config, flags) = (word(0) as u32, word(8), word(40));
        let names = match kind {
            abi::PERF_TYPE_HARDWARE => &HARDWARE[..],
            abi::PERF_TYPE_SOFTWARE => &SOFTWARE,
            _ => &[],
        };
        let name = names
            .get(config as usize)
            .map_or_else(|| format!("event-{kind}-{config:#x}"), |name| name.to_string());
        let is_frequency = flags >> 10 & 1 != 0;
        let layout = SampleLayout {
            sample_type: word(24),
            read_format: word(32),
            branch_sample_type: word(72),
            user_registers: word(80),
            period: if is_frequency {
                1_000_000_000u64.checked_div(word(16)).unwrap_or(1)
            } else {
                word(16)
            },
            has_trailer: flags >> 18 & 1 != 0,
        };
        self.by_id.extend(ids.map(|id| (id, self.events.len())));
        self.events.push(EventType { name, layout, starts_on_exec: flags >> 12 & 1 != 0 });
    }

    /// The time of a record, and the position of its event.
    pub fn place(&self, body: &[u8], is_sample: bool) -> (Option<u64>, usize) {
        // All events of a recording have their id in the same place.
        let at = |event: usize| {
            self.events
                .get(event)
                .map_or([None; 2], |event| event.layout.time_and_id(body, is_sample))
        };
        let event = at(0)[1].and_then(|id| self.by_id.get(&id)).copied().unwrap_or(0);
        (at(event)[0], event)
    }

    pub fn rename(&mut self, id: u64, name: &[u8]) {
        if let Some(event) = self.by_id.get(&id) {
            self.events[*event].name = String::from_utf8_lossy(name).into();
        }
    }

    /// What cannot be read of it is left out.
    pub fn add_feature(&mut self, number: u64, mut fields: Fields) -> Option<()> {
        match number {
            feature::BUILD_IDS => loop {
                let (_, misc, size) = fields.record_header()?;
                self.add_build_id(misc, Fields(fields.bytes(size)?));
            },
            feature::HOST_NAME => self.host_name = Some(string(&mut fields)?.into()),
            feature::ARCHITECTURE => self.architecture = Some(string(&mut fields)?.into()),
            feature::EVENTS => {
                let (count, attribute_bytes) = (fields.u32()?, fields.u32()?);
                for index in 0..count as usize {
                    fields.bytes(attribute_bytes.into())?;
                    let (ids, name) = (fields.u32()?, string(&mut fields)?);
                    self.events.get_mut(index)?.name = String::from_utf8_lossy(name).into();
                    self.by_id.extend(fields.words(ids.into())?.map(|id| (id, index)));
                }
            }
            // Version 0 is a directory with all records in one file, as `--kcore` makes it.
            feature::DIRECTORY => self.has_parts &= fields.u64()? != 0,
            feature::CLOCK => {
                let (_, wall, clock) = (fields.u64()?, fields.u64()?, fields.u64()?);
                self.epoch = Some(UnixNanos(wall as i64).minus(clock));
            }
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, misc: u16, mut fields: Fields) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let (_, id) = (fields.u32()?, fields.bytes(24)?);
        let size = if misc & HAS_SIZE != 0 { id[20].min(20) } else { 20 };
        self.build_ids.insert(fields.text().into(), id[..size.into()].into());
        Some(())
    }
}
