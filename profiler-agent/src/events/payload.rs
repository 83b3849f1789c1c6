//! What is particular to each kind of sample. This is the one list of the tags that BPF sends.

use profiler_common::record::{Call, SampleHeader, Wait, tag};
use profiler_model::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    /// The period is in nanoseconds, unless perf has sampled another event than a clock.
    Cpu {
        period: u64,
    },
    Wait(Wait),
    Call(Call),
}

impl Payload {
    /// Each tag with the kind that it is counted under.
    pub const TAGS: [(u8, Kind); 4] = [
        (tag::CPU_SAMPLE, Kind::Cpu),
        (tag::WAIT, Kind::OffCpu),
        (tag::CALL, Kind::Call),
        (tag::UNFINISHED_WAIT, Kind::OffCpu),
    ];

    /// `None` for a tag that is not known.
    pub fn of(header: &SampleHeader, period_ns: u64) -> Option<Self> {
        match header.tag {
            tag::CPU_SAMPLE => Some(Self::Cpu { period: period_ns }),
            tag::WAIT | tag::UNFINISHED_WAIT => Some(Self::Wait(header.payload())),
            tag::CALL => Some(Self::Call(header.payload())),
            _ => None,
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Cpu { .. } => Kind::Cpu,
            Self::Wait(_) => Kind::OffCpu,
            Self::Call(_) => Kind::Call,
        }
    }

    /// Returns the sample's weight, in the unit of its kind.
    pub fn weight(self) -> u64 {
        match self {
            Self::Cpu { period } => period,
            Self::Wait(Wait { duration_ns, .. }) | Self::Call(Call { duration_ns, .. }) => {
                duration_ns
            }
        }
    }
}
