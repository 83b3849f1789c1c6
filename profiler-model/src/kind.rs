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
    pub const ALL: [Self; 4] = [Self::Cpu, Self::OffCpu, Self::Call, Self::Stall];

    #[inline]
    const fn description(self) -> Description {
        let (name, quantity, things, extent, totalling) = match self {
            Self::Cpu => ("cpu", "CPU time", "samples", Extent::Periodic, Totalling::Summed),
            Self::OffCpu => ("off-cpu", "waiting", "waits", Extent::Interval, Totalling::Summed),
            Self::Call => ("call", "time in calls", "calls", Extent::Point, Totalling::KeptApart),
            Self::Stall => {
                ("stall", "time in stalls", "stalls", Extent::Interval, Totalling::KeptApart)
            }
        };
        Description { name, quantity, things, unit: "nanoseconds", extent, totalling }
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

    /// Whether the loss may have cost a sample of this kind. Stalls are found among waits.
    pub fn suffers_loss(self, key: &str) -> bool {
        self.owns_loss(key) || (self == Self::Stall && Self::OffCpu.owns_loss(key))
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
