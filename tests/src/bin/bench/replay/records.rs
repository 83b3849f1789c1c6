//! Makes the records that BPF would write for stacks in libc. Their copies follow its real unwind rules.

use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of, cast_slice};
use profiler_agent::binaries::{Binaries, Binary};
use profiler_agent::unwind::TableCache;
use profiler_common::record::{STACK_CHUNK_BYTES, SampleHeader, StackChunk, tag};
use profiler_common::unwind::{Memory, Registers, Rule, Stop, step};
use system_tests::generated::Random;

/// Offsets in libc that are code.
pub const CODE: std::ops::Range<u64> = 0x30000..0x130000;
pub const BASE: u64 = 0x7f00_0000_0000;
pub const FRAMES: usize = 30;
/// So many samples come as a copy of their stack. A steady load has fewer, and a build has more.
const COPIED_PERCENT: u64 = 10;
const STACKS: usize = 10_000;
const STACK_POINTER: u64 = 0x7ffc_0000_0000;
/// The samples of different CPUs reach the ring out of order by up to this much.
const DISORDER_NS: u64 = 200_000;

/// An address in the code, and the size of the frame there with its return address.
type Frame = (u64, usize);

/// Any word of it will do as a return address.
struct AnyStack;

impl Memory for AnyStack {
    fn read(&mut self, _: u64) -> Option<u64> {
        Some(BASE)
    }
}

/// Returns a frame that starts a thread, and some thousands of others whose rules need only the stack pointer.
fn frames(binaries: Arc<Binaries>, libc: &Arc<Binary>) -> (Frame, Vec<Frame>) {
    let mut tables = TableCache::new(binaries, usize::MAX);
    tables.load(libc);
    let table = &tables.get(libc.id).unwrap().table;
    let rule = |offset: u64| table.find(offset as u32, &mut |_| ()).unwrap();
    let frame = |offset| {
        let mut registers = Registers::default();
        registers.set_sp(STACK_POINTER);
        step(rule(offset), &mut registers, &mut AnyStack).ok()?;
        let bytes = registers.sp().wrapping_sub(STACK_POINTER);
        (8..=1024).contains(&bytes).then_some((BASE + offset, bytes as usize))
    };
    let root = CODE.into_iter().find(|offset| rule(*offset) == Rule::ROOT).unwrap();
    ((BASE + root, 8), CODE.step_by(256).filter_map(frame).collect())
}

pub struct Sampler {
    /// Each is leaf first, and branches off an earlier one.
    stacks: Vec<[Frame; FRAMES]>,
    random: Random,
    processes: u32,
}

/// Records, one after another. They are kept in words, because a ring aligns them.
#[derive(Default)]
pub struct Ring {
    words: Vec<u64>,
    ends: Vec<usize>,
}

impl Ring {
    fn push(&mut self, head: &[u8], rest: impl Iterator<Item = u64>) {
        self.words.extend_from_slice(cast_slice(head));
        self.words.extend(rest);
        self.ends.push(self.words.len());
    }

    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [&0].into_iter().chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| cast_slice(&self.words[*start..*end]))
    }
}

impl Sampler {
    pub fn new(binaries: Arc<Binaries>, libc: &Arc<Binary>, processes: u32) -> Self {
        let ((root, frames), mut random) = (frames(binaries, libc), Random(1));
        let any = |random: &mut Random| frames[random.below(frames.len() as u64) as usize];
        let mut stacks = vec![std::array::from_fn(|_| any(&mut random))];
        stacks[0][FRAMES - 1] = root;
        while stacks.len() < STACKS {
            let mut stack: [Frame; FRAMES] = stacks[random.below(stacks.len() as u64) as usize];
            let new = 1 + random.below(6) as usize;
            stack[..new].fill_with(|| any(&mut random));
            stacks.push(stack);
        }
        Self { stacks, random, processes }
    }

    pub fn sample(&mut self, time_ns: u64, ring: &mut Ring) {
        let (random, mut header) = (&mut self.random, SampleHeader::zeroed());
        let (pid, stack) =
            (1 + random.below(self.processes.into()) as u32, &self.stacks[random.rank(STACKS)]);
        (header.tag, header.pid, header.tid, header.version) =
            (tag::CPU_SAMPLE, pid, pid, u64::MAX);
        (header.cpu, header.time_ns) =
            (random.below(256) as u16, time_ns + random.below(DISORDER_NS));
        header.comm[..3].copy_from_slice(b"app");
        if random.below(100) >= COPIED_PERCENT {
            (header.stop, header.user_frames) = (Stop::Root as u8, FRAMES as u16);
            return ring.push(bytes_of(&header), stack.iter().map(|(address, _)| *address));
        }
        // Each process has its stack at another address, as the kernel places them.
        let mut address = STACK_POINTER + (u64::from(pid) << 16);
        (header.stop, header.registers.code_address) = (Stop::Deferred as u8, stack[0].0);
        header.registers.set_sp(address);
        let mut copy = Vec::new();
        for ((_, bytes), (caller, _)) in stack.iter().zip(&stack[1..]) {
            copy.resize(copy.len() + bytes - 8, 0);
            copy.extend((caller + 1).to_ne_bytes());
        }
        copy.resize(copy.len().next_multiple_of(STACK_CHUNK_BYTES), 0);
        for bytes in copy.as_chunks().0 {
            let SampleHeader { tag: sample_tag, cpu, time_ns, .. } = header;
            let chunk = StackChunk {
                tag: tag::STACK_CHUNK,
                sample_tag,
                cpu,
                padding: 0,
                time_ns,
                address,
                bytes: *bytes,
            };
            ring.push(bytes_of(&chunk), std::iter::empty());
            address += STACK_CHUNK_BYTES as u64;
        }
        ring.push(bytes_of(&header), std::iter::empty());
    }
}
