//! What a sample of a stall says beyond its thread, stack and time.

use crate::{Interned, Labels, Stack};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Cause {
    #[default]
    Other,
    Lock,
    Disk,
    Network,
    Pipe,
    Sleep,
    PageFault,
    /// The thread ran without coming back for its next piece of work.
    Busy,
    /// A cgroup had used up its CPU quota.
    Throttled,
    /// Other threads had the CPU.
    Starved,
}

impl Cause {
    /// In the order of their numbers on the wire and on disk.
    pub const ALL: [Self; 10] = [
        Self::Other,
        Self::Lock,
        Self::Disk,
        Self::Network,
        Self::Pipe,
        Self::Sleep,
        Self::PageFault,
        Self::Busy,
        Self::Throttled,
        Self::Starved,
    ];

    /// Scripts read these.
    pub fn name(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::Lock => "lock",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Pipe => "pipe",
            Self::Sleep => "sleep",
            Self::PageFault => "page-fault",
            Self::Busy => "busy",
            Self::Throttled => "throttled",
            Self::Starved => "starved",
        }
    }

    /// Whether the thread was asleep, so that something had to wake it.
    pub fn is_wait(self) -> bool {
        !matches!(self, Self::Busy | Self::Throttled | Self::Starved)
    }
}

/// What ended a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WokenBy {
    /// It was not seen, or the stall was no wait.
    #[default]
    Unknown,
    Thread,
    Timer,
    Disk,
    Network,
    Interrupt,
}

impl WokenBy {
    /// In the order of their numbers on the wire and on disk.
    pub const ALL: [Self; 6] =
        [Self::Unknown, Self::Thread, Self::Timer, Self::Disk, Self::Network, Self::Interrupt];

    /// Scripts read these.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Thread => "thread",
            Self::Timer => "timer",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Interrupt => "interrupt",
        }
    }
}

/// Another thread with a part in a stall.
#[derive(Clone, Debug)]
pub struct Party {
    pub labels: Interned<Labels>,
    /// A thread that is out of scope has none.
    pub stack: Option<Interned<Stack>>,
}

#[derive(Clone, Debug, Default)]
pub struct Stall {
    pub cause: Cause,
    /// The usual length of a wait at this place, or of a run of this thread. 0 when unknown.
    pub usual_ns: u64,
    pub woken_by: WokenBy,
    /// The thread that ended the wait, with its stack at that moment.
    pub waker: Option<Party>,
    /// The thread at the start of the chain of wake-ups, or the one that had the CPU.
    pub culprit: Option<Party>,
    /// What the culprit did for most of the time, and where.
    pub activity: Option<(Cause, Interned<Stack>)>,
    /// If this is not 0, the sample is no stall. It says that so many unusual waits of its process
    /// were over the allowance, and were not examined.
    pub dropped_waits: u64,
}
