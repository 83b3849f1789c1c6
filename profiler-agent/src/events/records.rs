//! Decodes what the BPF programs write.

use bytemuck::{Pod, pod_read_unaligned};
use profiler_common::record::{SampleHeader, StackChunk, tag};
use profiler_common::unwind::Stop;
use profiler_model::Kind;
use rustc_hash::FxHashMap;

use super::{Comm, Event, Sample, StackCopy, UserStack, What};
use crate::kernel::Monotonic;

pub struct Decoder {
    period_ns: u64,
    /// Stack bytes that wait for their sample, by CPU and tag, with that sample's time.
    copies: FxHashMap<(u16, u8), (u64, StackCopy)>,
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (first, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(first), rest))
}

impl Decoder {
    pub fn new(period_ns: u64) -> Self {
        Self { period_ns, copies: FxHashMap::default() }
    }

    pub fn decode(&mut self, record: &[u8]) -> Option<Event> {
        match *record.first()? {
            tag::STACK_CHUNK => self.keep(bytemuck::try_from_bytes(record).ok()?),
            tag::CPU_SAMPLE => return self.sample(record),
            _ => {}
        }
        None
    }

    fn keep(&mut self, chunk: &StackChunk) {
        let (time_ns, copy) = self.copies.entry((chunk.cpu, chunk.sample_tag)).or_default();
        if std::mem::replace(time_ns, chunk.time_ns) != chunk.time_ns {
            copy.pieces.clear();
        }
        match copy.pieces.last_mut() {
            Some((start, bytes)) if start.wrapping_add(bytes.len() as u64) == chunk.address => {
                bytes.extend(chunk.bytes)
            }
            _ => copy.pieces.push((chunk.address, chunk.bytes.into())),
        }
    }

    fn sample(&mut self, record: &[u8]) -> Option<Event> {
        let (header, frames) = split::<SampleHeader>(record)?;
        let mut frames = frames.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
        let kernel_stack = frames.by_ref().take(header.kernel_frames.into()).collect();
        let stop = Stop::from_byte(header.stop)?;
        let user_stack = (stop != Stop::NoUserStack).then(|| UserStack {
            image: header.image,
            version: header.version,
            code_addresses: frames.take(header.user_frames.into()).collect(),
            stop,
            rest: (stop == Stop::Deferred).then(|| {
                let kept = self.copies.remove(&(header.cpu, header.tag));
                let pieces = kept
                    .filter(|(time_ns, _)| *time_ns == header.time_ns)
                    .unwrap_or_default()
                    .1
                    .pieces;
                Box::new(StackCopy { registers: header.registers, pieces })
            }),
        });
        let sample = Sample {
            kind: Kind::Cpu,
            pid: header.pid,
            tid: header.tid,
            comm: Comm::new(&header.comm),
            cgroup_id: header.cgroup_id,
            weight_ns: self.period_ns,
            kernel_stack,
            user_stack,
        };
        Some(Event { time: Monotonic(header.time_ns), what: What::Sample(sample.into()) })
    }
}
