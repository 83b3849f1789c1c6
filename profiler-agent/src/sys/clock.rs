//! The clocks that count from the start of the machine. Every event is stamped with [`Monotonic`].

use std::time::Duration;

use nix::time::{ClockId, clock_getres, clock_gettime};
use profiler_model::time::nanos;

/// Nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monotonic(pub u64);

impl Monotonic {
    pub fn now() -> Self {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux always has this clock");
        Self(nanos(now.into()))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }

    /// Zero when `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The period of the kernel's tick counter.
pub fn tick() -> Duration {
    clock_getres(ClockId::CLOCK_MONOTONIC_COARSE).expect("Linux always has this clock").into()
}

/// Nanoseconds of `CLOCK_BOOTTIME`. Unlike [`Monotonic`], it goes on while the machine sleeps.
#[derive(Clone, Copy, Debug)]
pub struct BootTime(pub u64);

impl BootTime {
    pub const BOOT: Self = Self(0);

    pub fn elapsed(self) -> Duration {
        let now: Duration =
            clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux always has this clock").into();
        now.saturating_sub(Duration::from_nanos(self.0))
    }
}
