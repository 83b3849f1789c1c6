//! Decodes what the BPF programs write.

use std::sync::Arc;

use bytemuck::{Pod, pod_read_unaligned};
use profiler_common::record::{STACK_CHUNK_BYTES, STACK_COPY_BYTES, SampleHeader, StackChunk, tag};
use profiler_common::unwind::Stop;

use rustc_hash::FxHashMap;

use super::{Comm, Event, Occasion, Sample, StackCopy, UserStack, What};
use crate::blocking;
use crate::kernel::{Monotonic, memory};

/// 4 MiB of them.
const MAX_RECENT_CHUNKS: usize = 2048;

pub struct Decoder {
    pub period_ns: u64,
    pub saw_new_program: bool,
    /// By address. The outer part of a stack seldom changes between samples, so their copies share it.
    recent_chunks: FxHashMap<u64, Arc<[u8]>>,
    /// Stack bytes that wait for their sample, by CPU and tag, with that sample's time.
    copies: FxHashMap<(u16, u8), (u64, StackCopy)>,
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (first, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(first), rest))
}

impl Decoder {
    pub fn new(period_ns: u64) -> Self {
        Self {
            period_ns,
            saw_new_program: false,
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
            _ => return self.sample(record),
        }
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
        let mut frames = frames.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
        let kernel_stack = frames.by_ref().take(header.kernel_frames.into()).collect();
        let stop = Stop::from_byte(header.stop)?;
        let user_stack = (stop != Stop::NoUserStack).then(|| UserStack {
            image: header.image,
            version: header.version,
            code_addresses: frames.by_ref().take(header.user_frames.into()).collect(),
            python: std::iter::from_fn(|| Some(bytemuck::cast([frames.next()?, frames.next()?])))
                .collect(),
            python_is_cut: header.python_is_cut != 0,
            stop,
            rest: (stop == Stop::Deferred).then(|| {
                let copy = if header.tag == tag::UNFINISHED_WAIT {
                    blocking::inspect(header.pid, move || Some(read_stack(&header)))
                        .unwrap_or_default()
                } else {
                    self.sent_for(&header)
                };
                Box::new(StackCopy { registers: header.registers, ..copy })
            }),
        });
        let (occasion, weight_ns) = match header.tag {
            tag::CPU_SAMPLE => (Occasion::Tick, self.period_ns),
            tag::CALL => {
                let off_cpu_ns = Some(header.part_ns).filter(|part| *part != u64::MAX);
                (
                    Occasion::Call {
                        function: header.function,
                        cpu: header.cpu.into(),
                        off_cpu_ns,
                    },
                    header.duration_ns,
                )
            }
            _ => (Occasion::Wait { runnable_ns: header.part_ns }, header.duration_ns),
        };
        let sample = Sample {
            occasion,
            pid: header.pid,
            tid: header.tid,
            comm: Comm::new(&header.comm),
            cgroup_id: header.cgroup_id,
            weight_ns,
            kernel_stack,
            user_stack,
            branches: Vec::new(),
        };
        Some(Event { time: Monotonic(header.time_ns), what: What::Sample(sample.into()) })
    }
}

/// Of a thread that is blocked, and so leaves its stack alone.
fn read_stack(header: &SampleHeader) -> StackCopy {
    let first = header.registers.sp() & !(STACK_CHUNK_BYTES as u64 - 1);
    let starts = (first..first.saturating_add(STACK_COPY_BYTES as u64)).step_by(STACK_CHUNK_BYTES);
    let chunk = |start| {
        let mut bytes = vec![0; STACK_CHUNK_BYTES];
        memory::read_process(header.tid, start, &mut bytes).then(|| (start, bytes.into()))
    };
    let starts = starts
        .take_while(|start| *start <= header.image.start_stack || first > header.image.start_stack);
    let pieces = Vec::from_iter(starts.filter_map(chunk));
    StackCopy { own_bytes: pieces.len() * STACK_CHUNK_BYTES, pieces, ..StackCopy::default() }
}
