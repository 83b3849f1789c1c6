//! What happens on the host, as values in one time order.

mod merge;
pub mod perf_samples;
pub mod records;
pub mod sideband;

use std::ops::Range;
use std::sync::Arc;

pub use merge::Merger;
use profiler_common::process::Image;
use profiler_common::python::PythonFrame;
use profiler_common::unwind::{Registers, Stop};
use profiler_model::Kind;

use crate::binaries::reach::Described;
use crate::binaries::{Binaries, Binary, Opening, Origin};
use crate::kernel::Monotonic;

pub struct Event {
    pub time: Monotonic,
    pub what: What,
}

pub enum What {
    Sample(Box<Sample>),
    Map {
        pid: u32,
        region: MappedRegion,
    },
    Exec {
        pid: u32,
        name: Comm,
    },
    /// The first thread has a new name.
    Rename {
        pid: u32,
        name: Comm,
    },
    /// A new process. New threads are of no interest.
    Fork {
        pid: u32,
        parent: u32,
        parent_tid: u32,
    },
    /// The first thread has ended. Others may go on.
    Exit {
        pid: u32,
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
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// `None` for code that was made at run time.
    pub binary: Option<Arc<Binary>>,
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
        file_offset: u64,
        file: Described,
        time: Option<Monotonic>,
    ) -> Self {
        let addresses = origin.addresses.clone();
        // The vDSO of a 32-bit process is another file, and is always mapped low.
        let is_vdso = file.path.as_os_str() == "[vdso]" && addresses.start > u32::MAX.into();
        Self {
            region: Region { addresses, file_offset, binary: is_vdso.then(|| binaries.vdso()) },
            opening: (!file.is_anonymous()).then(|| binaries.mapped(origin, file, time)),
        }
    }

    pub fn has_file(&self) -> bool {
        self.region.binary.is_some() || self.opening.is_some()
    }

    pub fn wait(self) -> Region {
        Region { binary: self.opening.map(Opening::wait).or(self.region.binary), ..self.region }
    }
}

/// Why a sample was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Tick,
    Wait { runnable_ns: u64 },
    Call { function: u32, cpu: u32, off_cpu_ns: Option<u64> },
}

impl Occasion {
    pub fn kind(self) -> Kind {
        match self {
            Self::Tick => Kind::Cpu,
            Self::Wait { .. } => Kind::OffCpu,
            Self::Call { .. } => Kind::Call,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub occasion: Occasion,
    pub pid: u32,
    pub tid: u32,
    pub comm: Comm,
    pub cgroup_id: u64,
    pub weight_ns: u64,
    /// Leaf first. All but the first are return addresses.
    pub kernel_stack: Vec<u64>,
    pub user_stack: Option<UserStack>,
    /// The latest first.
    pub branches: Vec<Branch>,
}

#[derive(Clone, Copy, Debug)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub mispredicted: bool,
    pub cycles: u16,
}

/// As far as the kernel walked it.
#[derive(Clone, Debug)]
pub struct UserStack {
    pub image: Image,
    /// Of the mappings that the walk used. 0 if the kernel had none.
    pub version: u64,
    /// Leaf first, as in [`Registers::code_address`].
    pub code_addresses: Vec<u64>,
    pub stop: Stop,
    /// Leaf first.
    pub python: Vec<PythonFrame>,
    /// Whether the thread has more Python frames than those.
    pub python_is_cut: bool,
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
        matches!(&self.what, What::Sample(sample) if sample.user_stack.as_ref().is_some_and(|stack| stack.rest.is_some()))
    }

    /// The walk then ends at the frame at which the kernel left it.
    pub fn drop_stack_copy(&mut self) {
        if let What::Sample(sample) = &mut self.what
            && let Some(rest) = sample.user_stack.as_mut().and_then(|stack| stack.rest.as_mut())
        {
            (rest.pieces, rest.own_bytes) = Default::default();
        }
    }

    /// Roughly, for the bound on a queue.
    pub fn bytes(&self) -> usize {
        let What::Sample(sample) = &self.what else { return size_of::<Self>() };
        let user = sample.user_stack.iter().map(|stack| {
            8 * stack.code_addresses.len()
                + size_of_val(&*stack.python)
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
