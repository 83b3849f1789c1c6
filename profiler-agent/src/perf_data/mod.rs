//! Reads `perf record`'s files through the same stages as live samples.

mod container;
mod files;
mod header;
mod stages;
mod stream;
mod tasks;

use std::io::{Read, Seek};
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use container::{Container, Record};
use files::{Files, Recorded};
use header::Header;
use perf_event_open_sys::bindings as abi;
use profiler_model::Block;
use profiler_model::formats::intake::{Intake, is_clock};
use profiler_model::time::UnixNanos;
use stages::Stages;
use tasks::Tasks;

use crate::budget::Budget;
use crate::events::perf_samples::Fields;
use crate::events::{Comm, Event, EventData, Region, sideband};
use crate::ids::{FileOffset, Pid, Tid, address_range};
use crate::pipeline::Replay;
use crate::symbols::RecordedKernel;
use crate::sys::Monotonic;

/// Each batch costs a request for each file with new addresses.
const BATCH_BYTES: usize = 8 << 20;
const KERNEL: &[u8] = b"[kernel.kallsyms]";

struct Reader<'a, 'b> {
    intake: &'a mut Intake<'b>,
    files: Files,
    tasks: Tasks,
    /// The kernel's mappings gather here until the first samples are named.
    kernel: RecordedKernel,
    kernel_build_id: Option<Vec<u8>>,
    stages: Option<Stages>,
    events: Vec<Event>,
    bytes: usize,
    /// The time of the last record that had one.
    time: u64,
    has_times: bool,
    is_of_a_command: bool,
    unreadable: u64,
}

/// `directory` is the one that `input` is in, where `perf record --threads` puts the samples.
/// `root` is the directory under which the recording's binaries are, and `written` is when it ended.
pub fn read(
    input: impl Read + Seek,
    directory: Option<&Path>,
    root: Option<&Path>,
    written: SystemTime,
    intake: &mut Intake,
) -> Result<()> {
    let mut container = Container::open(input, directory)?;
    let mut reader = Reader {
        intake,
        files: Files::new(root, written),
        tasks: Tasks::default(),
        kernel: RecordedKernel::default(),
        kernel_build_id: None,
        stages: None,
        events: Vec::new(),
        bytes: 0,
        time: 0,
        has_times: false,
        is_of_a_command: false,
        unreadable: 0,
    };
    while let Some(record) = container.next_record()? {
        reader.take(&record, &container.header)?;
    }
    reader.flush(&container.header)?;
    let rest = reader.stages.take().map_or(Ok(Vec::new()), Stages::finish)?;
    reader.pass_on(rest)?;
    reader.intake.coverage.is_whole_run = reader.is_of_a_command && !container.is_cut;
    let notes = [
        container.is_cut.then(|| "is cut short, so its end is missing".into()),
        (reader.unreadable > 0)
            .then(|| format!("has {} samples that cannot be read", reader.unreadable)),
        reader.files.note(),
    ];
    intake.notes.extend(notes.into_iter().flatten());
    Ok(())
}

fn is_from_this_host(header: &Header) -> bool {
    let here = nix::sys::utsname::uname();
    header
        .host_name
        .as_deref()
        .is_some_and(|name| here.is_ok_and(|here| here.nodename().as_encoded_bytes() == name))
}

impl Reader<'_, '_> {
    fn take(&mut self, record: &Record, header: &Header) -> Result<()> {
        self.time = self.time.max(record.time.unwrap_or(0));
        if record.kind == abi::PERF_RECORD_SAMPLE {
            self.sample(record, header)?;
        } else if let Some(data) = self.other(record, header) {
            self.push(data);
        }
        if self.bytes > BATCH_BYTES { self.flush(header) } else { Ok(()) }
    }

    fn push(&mut self, data: EventData) {
        let event = Event { time: Monotonic(self.time), data };
        self.bytes += event.bytes();
        self.events.push(event);
    }

    fn sample(&mut self, record: &Record, header: &Header) -> Result<()> {
        let event = header.events.get(record.event);
        if event.is_some() && !self.intake.wants(event.map_or("", |event| &event.name))? {
            return Ok(());
        }
        let Some((event, mut sample)) = event.and_then(|event| {
            Some((
                event,
                event.layout.sample(record.misc, &record.body, header.architecture.as_deref())?,
            ))
        }) else {
            self.unreadable += 1;
            return Ok(());
        };
        match &mut self.intake.coverage {
            coverage if is_clock(&event.name) => coverage.period_ns = sample.payload.weight(),
            coverage if coverage.event.is_empty() => coverage.event = event.name.as_str().into(),
            _ => {}
        }
        self.has_times = record.time.is_some();
        self.is_of_a_command = event.starts_on_exec;
        sample.comm = self.tasks.name(sample.tid);
        self.push(EventData::Sample(sample.into()));
        Ok(())
    }

    fn other(&mut self, record: &Record, header: &Header) -> Option<EventData> {
        let (mut fields, flags) = (Fields(&record.body), u32::from(record.misc));
        match record.kind {
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => self.map(record, header),
            abi::PERF_RECORD_COMM => {
                let (pid, tid) = (Pid(fields.u32()?), Tid(fields.u32()?));
                self.tasks.rename(
                    pid,
                    tid,
                    Comm::new(fields.text()),
                    flags & abi::PERF_RECORD_MISC_COMM_EXEC != 0,
                )
            }
            abi::PERF_RECORD_FORK => {
                let pids = [fields.u32()?, fields.u32()?].map(Pid);
                let tids = [fields.u32()?, fields.u32()?].map(Tid);
                self.tasks.fork(pids, tids, flags & abi::PERF_RECORD_MISC_FORK_EXEC == 0)
            }
            abi::PERF_RECORD_EXIT => {
                let (pid, _, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
                self.tasks.exit(Pid(pid), Tid(tid))
            }
            abi::PERF_RECORD_KSYMBOL => sideband::kernel_code(fields).map(EventData::KernelCode),
            // perf sums these up once more at the end, in records that have no time.
            abi::PERF_RECORD_LOST | abi::PERF_RECORD_LOST_SAMPLES if record.time.is_some() => {
                let count = fields
                    .words(if record.kind == abi::PERF_RECORD_LOST { 2 } else { 1 })?
                    .last()?;
                let lost = self.intake.coverage.lost.entry("perf".into()).or_default();
                *lost = lost.saturating_add(count);
                None
            }
            _ => None,
        }
    }

    fn map(&mut self, record: &Record, header: &Header) -> Option<EventData> {
        let (mut fields, flags) = (Fields(&record.body), u32::from(record.misc));
        let (pid, tid, start, length, file_offset) =
            (Pid(fields.u32()?), Tid(fields.u32()?), fields.u64()?, fields.u64()?, fields.u64()?);
        let identity = if record.kind == abi::PERF_RECORD_MMAP2 {
            Some(&fields.bytes(32)?[..24])
        } else {
            None
        };
        let (path, addresses) = (fields.text(), start..start.saturating_add(length));
        let (build_id, inode) = match identity {
            Some(id) if flags & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 => {
                (id.get(4..4 + usize::from(id[0])).map(Vec::from), None)
            }
            _ => (
                header.build_ids.get(path).cloned(),
                identity.and_then(|identity| Fields(&identity[8..]).u64()),
            ),
        };
        if flags & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL {
            // The offset is then the address of the symbol at which the kernel's text starts.
            let is_kernel = path.starts_with(KERNEL);
            if is_kernel {
                (self.kernel.text_start, self.kernel_build_id) = (file_offset, build_id);
            }
            let (name, base) = if is_kernel { (KERNEL, file_offset) } else { (path, start) };
            self.kernel.mappings.push((addresses, base, String::from_utf8_lossy(name).into()));
            return None;
        }
        if flags & abi::PERF_RECORD_MISC_MMAP_DATA != 0 {
            return None;
        }
        let binary = self
            .files
            .find(Recorded { path: path.into(), build_id, inode }, is_from_this_host(header));
        if let Some(new) = self.tasks.meet(pid, tid) {
            self.push(new);
        }
        let addresses = address_range(addresses.start, addresses.end);
        let region = Region { addresses, file_offset: FileOffset(file_offset), binary };
        Some(EventData::Map { pid, region: region.into() })
    }

    fn start_stages(&mut self, header: &Header) -> Result<Stages> {
        let (binaries, host) = (self.files.binaries.clone(), Box::new(self.tasks.ended.clone()));
        let mut replay =
            Replay::new(binaries, host, header.epoch.unwrap_or(UnixNanos(0)), 0, Budget::DEFAULT);
        let recorded_id = self.kernel_build_id.as_ref().or(header.build_ids.get(KERNEL));
        let is_same_build = recorded_id
            .map(|id| files::kernel_build_id().is_some_and(|here| files::is_same_build(id, &here)));
        let is_same_build = is_same_build.or((!is_from_this_host(header)).then_some(false));
        replay.set_kernel(RecordedKernel { is_same_build, ..std::mem::take(&mut self.kernel) });
        Stages::start(replay)
    }

    fn flush(&mut self, header: &Header) -> Result<()> {
        let stages = self.stages.take().map_or_else(|| self.start_stages(header), Ok)?;
        let events = std::mem::take(&mut self.events);
        let range = events.first().map_or(Monotonic(self.time), |first| first.time)
            ..Monotonic(self.time.saturating_add(1));
        let ready = self.stages.insert(stages).feed(events, range)?;
        self.bytes = 0;
        self.pass_on(ready)
    }

    fn pass_on(&mut self, blocks: Vec<Block>) -> Result<()> {
        for mut sample in blocks.into_iter().flat_map(|block| block.samples) {
            sample.time.take_if(|_| !self.has_times);
            self.intake.push(sample)?;
        }
        Ok(())
    }
}
