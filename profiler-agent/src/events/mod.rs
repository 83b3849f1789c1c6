//! What happens on the host, as values in one time order.

mod merge;
mod payload;
pub mod perf_samples;
pub mod records;
pub mod sideband;

use std::ops::Range;
use std::sync::Arc;

pub use merge::Merger;
pub use payload::Payload;
use profiler_common::process::Image;
use profiler_common::runtimes::RuntimeFrame;
use profiler_common::unwind::{Registers, Stop};

use crate::binaries::reach::MappedFile;
use crate::binaries::{Binaries, Binary, Opening, Origin};
use crate::ids::{FileOffset, Pid, RuntimeAddress, Tid};
use crate::sys::Monotonic;

pub struct Event {
    pub time: Monotonic,
    pub data: EventData,
}

pub enum EventData {
    Sample(Box<Sample>),
    Map {
        pid: Pid,
        region: MappedRegion,
    },
    Exec {
        pid: Pid,
        name: Comm,
    },
    /// The first thread has a new name.
    Rename {
        pid: Pid,
        name: Comm,
    },
    /// A new process. New threads are of no interest.
    Fork {
        pid: Pid,
        parent: Pid,
        parent_tid: Tid,
    },
    /// The first thread has ended. Others may go on.
    Exit {
        pid: Pid,
    },
    KernelCode(KernelCode),
    /// Some events other than samples were lost.
    Gap,
}

/// Code that the kernel has made, such as a BPF program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelCode {
    pub addresses: Range<u64>,
    pub name: String,
}

/// A thread's name. The kernel cuts it at 15 bytes, even inside a character.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Comm([u8; 16]);

impl Comm {
    pub fn new(bytes: &[u8]) -> Self {
        let mut comm = Self::default();
        comm.0
            .iter_mut()
            .zip(bytes.iter().take_while(|byte| **byte != 0))
            .for_each(|(into, byte)| *into = *byte);
        comm
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(until_nul(&self.0))
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// Executable memory.
#[derive(Clone, Debug)]
pub struct Region {
    pub addresses: Range<RuntimeAddress>,
    pub file_offset: FileOffset,
    /// `None` for code that was made at run time.
    pub binary: Option<Arc<Binary>>,
}

impl Region {
    pub fn file_offset_of(&self, address: RuntimeAddress) -> FileOffset {
        self.file_offset + (address - self.addresses.start)
    }

    /// Any address in it minus that address's file offset.
    pub fn bias(&self) -> u64 {
        self.addresses.start.0.wrapping_sub(self.file_offset.0)
    }
}

/// A region whose file may still be being opened.
pub struct MappedRegion {
    region: Region,
    opening: Option<Opening>,
}

impl From<Region> for MappedRegion {
    fn from(region: Region) -> Self {
        Self { region, opening: None }
    }
}

impl MappedRegion {
    /// It does not wait for the file.
    pub fn open(
        binaries: &Arc<Binaries>,
        origin: Origin,
        file_offset: FileOffset,
        file: MappedFile,
        time: Option<Monotonic>,
    ) -> Self {
        let addresses = origin.addresses.clone();
        // The vDSO of a 32-bit process is another file, and is always mapped low.
        let is_vdso = file.path.as_os_str() == "[vdso]" && addresses.start.0 > u32::MAX.into();
        Self {
            region: Region { addresses, file_offset, binary: is_vdso.then(|| binaries.vdso()) },
            opening: (!file.is_anonymous()).then(|| binaries.mapped(origin, file, time)),
        }
    }

    pub fn addresses(&self) -> &std::ops::Range<RuntimeAddress> {
        &self.region.addresses
    }

    pub fn has_file(&self) -> bool {
        self.region.binary.is_some() || self.opening.is_some()
    }

    /// Returns whether there was a file to wait for.
    pub fn wait_for_file(&mut self) -> bool {
        let opened = self.opening.take().map(Opening::wait);
        opened.map(|binary| self.region.binary = Some(binary)).is_some()
    }

    pub fn wait(mut self) -> Region {
        self.wait_for_file();
        self.region
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub payload: Payload,
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    pub cgroup_id: u64,
    /// Leaf first. All but the first are return addresses.
    pub kernel_stack: Vec<RuntimeAddress>,
    pub user_stack: Option<UserStack>,
    /// The latest first.
    pub branches: Vec<Branch>,
}

#[derive(Clone, Copy, Debug)]
pub struct Branch {
    pub from: RuntimeAddress,
    pub to: RuntimeAddress,
    pub mispredicted: bool,
    pub cycles: u16,
}

/// A runtime's own frame, as it was sampled.
#[derive(Clone, Copy, Debug)]
pub struct SampledFrame {
    pub frame: RuntimeFrame,
    /// Where the thread was in generated code. It is zero for a frame that an interpreter runs.
    pub code_address: RuntimeAddress,
}

/// A user stack, as far as the kernel walked it.
#[derive(Clone, Debug)]
pub struct UserStack {
    pub image: Image,
    /// The version of the mappings that the walk used. It is 0 if the kernel had none.
    pub version: u64,
    /// Leaf first, as in [`Registers::code_address`].
    pub code_addresses: Vec<RuntimeAddress>,
    pub stop: Stop,
    /// What a runtime has said about some of those, each with its position.
    pub described_frames: Vec<(usize, SampledFrame)>,
    /// Those of an interpreter, leaf first.
    pub runtime_frames: Vec<RuntimeFrame>,
    /// Whether the thread has more of its runtime's frames than those.
    pub has_more_runtime_frames: bool,
    /// What the agent needs to finish a deferred walk. It is dropped after that.
    pub rest: Option<Box<StackCopy>>,
}

#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    pub registers: Registers,
    /// Runs of bytes, each with its address.
    pub pieces: Vec<(u64, Arc<[u8]>)>,
    /// The size of those that it does not share with an earlier copy.
    pub own_bytes: usize,
}

impl Event {
    pub fn has_stack_copy(&self) -> bool {
        matches!(&self.data, EventData::Sample(sample) if sample.user_stack.as_ref().is_some_and(|stack| stack.rest.is_some()))
    }

    pub fn has_runtime_frames(&self) -> bool {
        let EventData::Sample(sample) = &self.data else { return false };
        sample
            .user_stack
            .iter()
            .any(|stack| stack.runtime_frames.len() + stack.described_frames.len() > 0)
    }

    /// Returns about how many frames it has. Those in a stack copy are a guess.
    pub fn frames(&self) -> usize {
        const IN_A_COPY: usize = 32;
        let EventData::Sample(sample) = &self.data else { return 0 };
        let user = sample.user_stack.as_ref().map_or(0, |stack| {
            stack.code_addresses.len() + stack.rest.as_ref().map_or(0, |_| IN_A_COPY)
        });
        sample.kernel_stack.len() + user
    }

    /// The walk then ends at the frame at which the kernel left it.
    pub fn drop_stack_copy(&mut self) {
        if let EventData::Sample(sample) = &mut self.data
            && let Some(rest) = sample.user_stack.as_mut().and_then(|stack| stack.rest.as_mut())
        {
            (rest.pieces, rest.own_bytes) = Default::default();
        }
    }

    /// Roughly, for the bound on a queue.
    pub fn bytes(&self) -> usize {
        let EventData::Sample(sample) = &self.data else { return size_of::<Self>() };
        let user = sample.user_stack.iter().map(|stack| {
            8 * stack.code_addresses.len()
                + size_of_val(&*stack.runtime_frames)
                + size_of_val(&*stack.described_frames)
                + stack.rest.as_ref().map_or(0, |rest| {
                    size_of::<StackCopy>() + size_of_val(&*rest.pieces) + rest.own_bytes
                })
        });
        size_of::<Self>()
            + size_of::<Sample>()
            + 8 * sample.kernel_stack.len()
            + size_of_val(&*sample.branches)
            + user.sum::<usize>()
    }
}
