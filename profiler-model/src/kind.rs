//! The kinds of sample. Each describes itself here, so shared code asks for a property and names no kind.

use std::ops::Range;

use crate::Weight;
use crate::time::UnixNanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    Cpu,
    /// A wait. Its time is when it ended, and its weight is its length.
    OffCpu,
    /// A call of a traced function. Its time and weight are those of a wait.
    Call,
    /// One thread's part in a stall. Its time and weight are those of a wait.
    Stall,
    /// A block that is still in use at the end of a recording. Its time is when it was allocated.
    Memory,
    /// Any block that was allocated.
    Allocations,
    /// A reading of a process's resident memory. In a total, the weight over the count is the mean.
    Resident,
    /// The OOM killer has ended the process. Its weight is the most that it had resident.
    OomKill,
}

/// How a sample lies in time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// A clock takes it. Its weight is the clock's period, and its exact time is chance.
    Periodic,
    /// It happens at an exact time, and is inside a range or not.
    Point,
    /// It ends at its time, and its weight gives its length.
    Interval,
}

/// What becomes of samples when they are totalled by the minute or the hour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Totalling {
    Summed,
    /// Each is of interest by itself, and keeps its time.
    KeptApart,
}

struct Description {
    /// Scripts and stored files use it.
    name: &'static str,
    /// What the weights are, and what is counted, in words.
    quantity: &'static str,
    things: &'static str,
    /// Of the weights, as pprof spells it.
    unit: &'static str,
    extent: Extent,
    totalling: Totalling,
}

/// A value for each of [`Kind::ALL`].
pub type ByKind<T> = [T; Kind::ALL.len()];

impl Kind {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 8] = [
        Self::Cpu,
        Self::OffCpu,
        Self::Call,
        Self::Stall,
        Self::Memory,
        Self::Allocations,
        Self::Resident,
        Self::OomKill,
    ];
    /// Those that the daemon records.
    pub const OF_AGENT: [Self; 6] =
        [Self::Cpu, Self::OffCpu, Self::Call, Self::Stall, Self::Resident, Self::OomKill];
    /// Those that a recording of memory holds.
    pub const OF_ALLOCATORS: [Self; 2] = [Self::Memory, Self::Allocations];
    /// Those that make a profile, and that `--kind` takes.
    pub const OF_PROFILES: [Self; 4] = [Self::Cpu, Self::OffCpu, Self::Memory, Self::Allocations];

    #[inline]
    const fn description(self) -> Description {
        use {Extent::*, Totalling::*};
        const TIME: &str = "nanoseconds";
        let (name, quantity, things, unit, extent, totalling) = match self {
            Self::Cpu => ("cpu", "CPU time", "samples", TIME, Periodic, Summed),
            Self::OffCpu => ("off-cpu", "waiting", "waits", TIME, Interval, Summed),
            Self::Call => ("call", "time in calls", "calls", TIME, Point, KeptApart),
            Self::Stall => ("stall", "time in stalls", "stalls", TIME, Interval, KeptApart),
            Self::Memory => ("memory", "memory in use", "live blocks", "bytes", Point, Summed),
            Self::Allocations => {
                ("allocations", "allocated memory", "allocations", "bytes", Point, Summed)
            }
            Self::Resident => {
                ("resident", "resident memory", "readings of memory", "bytes", Point, Summed)
            }
            Self::OomKill => {
                ("oom-kill", "resident memory", "OOM kills", "bytes", Point, KeptApart)
            }
        };
        Description { name, quantity, things, unit, extent, totalling }
    }

    pub fn name(self) -> &'static str {
        self.description().name
    }

    pub fn quantity(self) -> &'static str {
        self.description().quantity
    }

    pub fn things(self) -> &'static str {
        self.description().things
    }

    pub fn unit(self) -> &'static str {
        self.description().unit
    }

    pub fn is_time(self) -> bool {
        self.unit() == Self::Cpu.unit()
    }

    #[inline]
    pub fn extent(self) -> Extent {
        self.description().extent
    }

    #[inline]
    pub fn totalling(self) -> Totalling {
        self.description().totalling
    }

    /// The key in [`crate::Coverage::lost`]: `ring_full` for CPU samples, else as in `off-cpu:ring_full`.
    pub fn loss_key(self, reason: &str) -> String {
        if self == Self::default() { reason.into() } else { format!("{}:{reason}", self.name()) }
    }

    pub fn owns_loss(self, key: &str) -> bool {
        key.split_once(':').map_or(Self::default().name(), |(kind, _)| kind) == self.name()
    }

    /// Whether the loss may have cost a sample of this kind. Stalls are found among waits, and memory in use
    /// among allocations.
    pub fn suffers_loss(self, key: &str) -> bool {
        self.owns_loss(key)
            || (self == Self::Stall && Self::OffCpu.owns_loss(key))
            || (self == Self::Memory && Self::Allocations.owns_loss(key))
    }

    /// For a sample of this kind at `time`. An interval that is summed is cut to fit, and one that is
    /// kept apart stays whole. Any other sample is inside or not.
    #[inline]
    pub fn part_within(
        self,
        time: UnixNanos,
        weight: Weight,
        range: &Range<UnixNanos>,
    ) -> Option<(UnixNanos, Weight)> {
        if self.extent() != Extent::Interval {
            return range.contains(&time).then_some((time, weight));
        }
        let end = time.min(range.end);
        let inside = end.since(time.minus(weight.length()).max(range.start));
        let nanos = inside.saturating_mul(weight.count.max(1));
        (inside > 0).then_some(match self.totalling() {
            Totalling::Summed => (end, Weight { nanos, ..weight }),
            Totalling::KeptApart => (time, weight),
        })
    }
}
