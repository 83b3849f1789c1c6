//! Decodes what the BPF programs write.

use std::sync::Arc;

use bytemuck::{Pod, pod_read_unaligned};
use profiler_common::record::{STACK_CHUNK_BYTES, STACK_COPY_BYTES, SampleHeader, StackChunk, tag};
use profiler_common::runtimes::RuntimeFrame;
use profiler_common::unwind::Stop;

use rustc_hash::FxHashMap;

use super::{Comm, Event, EventData, Payload, Sample, SampledFrame, StackCopy, UserStack};
use crate::ids::{Pid, RuntimeAddress, Tid};
use crate::sys::{Monotonic, memory};
use crate::{blocking, health};

/// 4 MiB of them.
const MAX_RECENT_CHUNKS: usize = 2048;

pub struct Decoder {
    pub period_ns: u64,
    pub saw_new_program: bool,
    /// Records that could not be read, since the start.
    unknown_records: u64,
    /// By address. The outer part of a stack seldom changes between samples, so their copies share it.
    recent_chunks: FxHashMap<u64, Arc<[u8]>>,
    /// Stack bytes that wait for their sample, by CPU and tag, with that sample's time.
    copies: FxHashMap<(u16, u8), (u64, StackCopy)>,
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (first, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(first), rest))
}

/// Parts the code addresses from what a runtime has said about some of them.
fn user_frames(
    mut words: impl Iterator<Item = u64>,
) -> (Vec<RuntimeAddress>, Vec<(usize, SampledFrame)>) {
    let (mut addresses, mut described) = (Vec::with_capacity(words.size_hint().0), Vec::new());
    while let Some(word) = words.next() {
        match addresses.last().filter(|_| RuntimeFrame::starts_with(word)) {
            Some(&code_address) => {
                let frame = bytemuck::cast([word, words.next().unwrap_or(0)]);
                described.push((addresses.len() - 1, SampledFrame { frame, code_address }));
            }
            None => addresses.push(RuntimeAddress(word)),
        }
    }
    (addresses, described)
}

impl Decoder {
    pub fn new(period_ns: u64) -> Self {
        Self {
            period_ns,
            saw_new_program: false,
            unknown_records: 0,
            recent_chunks: FxHashMap::default(),
            copies: FxHashMap::default(),
        }
    }

    /// Call this while no copies wait, so that none are left to share with.
    pub fn forget_chunks(&mut self) {
        self.recent_chunks.clear();
    }

    pub fn decode(&mut self, record: &[u8]) -> Option<Event> {
        match *record.first()? {
            tag::STACK_CHUNK => self.keep(bytemuck::try_from_bytes(record).ok()?),
            tag::NEW_PROGRAM => self.saw_new_program = true,
            tag => return self.sample(record).or_else(|| self.refuse(tag)),
        }
        None
    }

    fn refuse(&mut self, tag: u8) -> Option<Event> {
        self.unknown_records += 1;
        let count = self.unknown_records;
        let text = format!(
            "{count} records from BPF could not be read, the last with the tag {tag}; report this as a bug"
        );
        health::report("unknown records", &text, None);
        None
    }

    fn keep(&mut self, chunk: &StackChunk) {
        let (time_ns, copy) = self.copies.entry((chunk.cpu, chunk.sample_tag)).or_default();
        if std::mem::replace(time_ns, chunk.time_ns) != chunk.time_ns {
            *copy = StackCopy::default();
        }
        let known = self.recent_chunks.get(&chunk.address).filter(|known| known[..] == chunk.bytes);
        let bytes = known.cloned().unwrap_or_else(|| {
            if self.recent_chunks.len() >= MAX_RECENT_CHUNKS {
                self.recent_chunks.clear();
            }
            let bytes = Arc::<[u8]>::from(&chunk.bytes[..]);
            self.recent_chunks.insert(chunk.address, Arc::clone(&bytes));
            copy.own_bytes += bytes.len();
            bytes
        });
        copy.pieces.push((chunk.address, bytes));
    }

    fn sent_for(&mut self, header: &SampleHeader) -> StackCopy {
        let kept = self.copies.remove(&(header.cpu, header.tag));
        kept.filter(|(time_ns, _)| *time_ns == header.time_ns).unwrap_or_default().1
    }

    fn sample(&mut self, record: &[u8]) -> Option<Event> {
        let (header, frames) = split::<SampleHeader>(record)?;
        let (payload, pid) = (Payload::of(&header, self.period_ns)?, Pid(header.pid));
        let mut frames = frames.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
        let kernel_stack =
            frames.by_ref().take(header.kernel_frames.into()).map(RuntimeAddress).collect();
        let stop = Stop::from_byte(header.stop)?;
        let (code_addresses, described_frames) =
            user_frames(frames.by_ref().take(header.user_frames.into()));
        let user_stack = (stop != Stop::NoUserStack).then(|| UserStack {
            image: header.image,
            version: header.version,
            code_addresses,
            described_frames,
            runtime_frames: std::iter::from_fn(|| {
                Some(bytemuck::cast([frames.next()?, frames.next()?]))
            })
            .collect(),
            has_more_runtime_frames: header.has_more_runtime_frames != 0,
            stop,
            rest: (stop == Stop::Deferred).then(|| {
                let copy = if header.tag == tag::UNFINISHED_WAIT {
                    blocking::inspect(pid, move || Some(read_stack(&header))).unwrap_or_default()
                } else {
                    self.sent_for(&header)
                };
                Box::new(StackCopy { registers: header.registers, ..copy })
            }),
        });
        let sample = Sample {
            payload,
            pid,
            tid: Tid(header.tid),
            comm: Comm::new(&header.comm),
            cgroup_id: header.cgroup_id,
            kernel_stack,
            user_stack,
            branches: Vec::new(),
        };
        Some(Event { time: Monotonic(header.time_ns), data: EventData::Sample(sample.into()) })
    }
}

/// Of a thread that is blocked, and so leaves its stack alone.
fn read_stack(header: &SampleHeader) -> StackCopy {
    let first = header.registers.sp() & !(STACK_CHUNK_BYTES as u64 - 1);
    let starts = (first..first.saturating_add(STACK_COPY_BYTES as u64)).step_by(STACK_CHUNK_BYTES);
    let chunk = |start| {
        let mut bytes = vec![0; STACK_CHUNK_BYTES];
        memory::read_process(Tid(header.tid), start, &mut bytes).then(|| (start, bytes.into()))
    };
    let starts = starts
        .take_while(|start| *start <= header.image.start_stack || first > header.image.start_stack);
    let pieces = Vec::from_iter(starts.filter_map(chunk));
    StackCopy { own_bytes: pieces.len() * STACK_CHUNK_BYTES, pieces, ..StackCopy::default() }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_record_with_an_unknown_tag_is_counted_by_name_and_read_as_no_kind() {
        let mut decoder = Decoder::new(1);
        let mut decode = |tag| {
            let mut header = SampleHeader::zeroed();
            header.tag = tag;
            decoder.decode(bytemuck::bytes_of(&header))
        };
        assert!(decode(tag::WAIT).is_some() && decode(77).is_none());
        assert!(
            health::problems()
                .iter()
                .any(|problem| problem.starts_with("1 records") && problem.contains("tag 77"))
        );
    }
}
