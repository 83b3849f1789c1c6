//! What is particular to each kind of sample. This is the one list of the tags that BPF sends.

use profiler_common::record::{
    Allocation, Call, Delay, Progress, SampleHeader, UnfinishedWait, Wait, WakeUp, tag,
};
use profiler_model::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    /// The period is in nanoseconds, unless perf has sampled another event than a clock.
    Cpu {
        period: u64,
        cpu: u16,
        progress: Progress,
    },
    Wait(Wait),
    UnfinishedWait(UnfinishedWait),
    Call(Call),
    Allocation(Allocation),
    Unmap(Allocation),
    /// The agent reads this one itself.
    Resident {
        bytes: u64,
    },
    OomKill {
        peak_bytes: u64,
    },
    /// The rest are evidence of stalls, and make no samples of their own.
    WakeUp(WakeUp),
    RetriedWait(Wait),
    Contention {
        delay: Delay,
        cpu: u16,
    },
}

impl Payload {
    /// Each tag with the kind that it is counted under.
    pub const TAGS: [(u8, Kind); 10] = [
        (tag::CPU_SAMPLE, Kind::Cpu),
        (tag::WAIT, Kind::OffCpu),
        (tag::CALL, Kind::Call),
        (tag::UNFINISHED_WAIT, Kind::OffCpu),
        (tag::WAKE_UP, Kind::Stall),
        (tag::RETRIED_WAIT, Kind::Stall),
        (tag::CONTENTION, Kind::Stall),
        (tag::ALLOCATION, Kind::Allocations),
        (tag::UNMAP, Kind::Memory),
        (tag::OOM_KILL, Kind::OomKill),
    ];

    /// A CPU sample that BPF has not taken.
    pub fn cpu(period: u64) -> Self {
        Self::Cpu { period, cpu: 0, progress: Progress::default() }
    }

    /// `None` for a tag that is not known.
    pub fn of(header: &SampleHeader, period: u64) -> Option<Self> {
        let cpu = header.cpu;
        Some(match header.tag {
            tag::CPU_SAMPLE => Self::Cpu { period, cpu, progress: header.payload() },
            tag::WAIT => Self::Wait(header.payload()),
            tag::UNFINISHED_WAIT => Self::UnfinishedWait(header.payload()),
            tag::CALL => Self::Call(header.payload()),
            tag::WAKE_UP => Self::WakeUp(header.payload()),
            tag::RETRIED_WAIT => Self::RetriedWait(header.payload()),
            tag::CONTENTION => Self::Contention { delay: header.payload(), cpu },
            tag::ALLOCATION => Self::Allocation(header.payload()),
            tag::UNMAP => Self::Unmap(header.payload()),
            tag::OOM_KILL => Self::OomKill {
                peak_bytes: header
                    .payload::<u64>()
                    .saturating_mul(rustix::param::page_size() as u64),
            },
            _ => return None,
        })
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Cpu { .. } => Kind::Cpu,
            Self::Wait(_) | Self::UnfinishedWait(_) => Kind::OffCpu,
            Self::Call(_) => Kind::Call,
            Self::Allocation(_) => Kind::Allocations,
            Self::Unmap(_) => Kind::Memory,
            Self::Resident { .. } => Kind::Resident,
            Self::OomKill { .. } => Kind::OomKill,
            Self::WakeUp(_) | Self::RetriedWait(_) | Self::Contention { .. } => Kind::Stall,
        }
    }

    pub fn is_evidence(self) -> bool {
        self.kind() == Kind::Stall
    }

    /// How many events it stands for.
    pub fn count(self) -> u64 {
        if let Self::Wait(wait) = self { wait.count.into() } else { 1 }
    }

    /// Returns the weight of one event, in the unit of its kind.
    pub fn weight(self) -> u64 {
        match self {
            Self::Cpu { period, .. } => period,
            Self::Wait(wait) | Self::RetriedWait(wait) => wait.duration_ns,
            Self::UnfinishedWait(wait) => wait.duration_ns,
            Self::Call(call) => call.duration_ns,
            Self::Contention { delay, .. } => delay.duration_ns,
            Self::Allocation(Allocation { bytes, .. }) | Self::Resident { bytes } => bytes,
            Self::OomKill { peak_bytes } => peak_bytes,
            Self::WakeUp(_) | Self::Unmap(_) => 0,
        }
    }
}
