//! How every cache drops what it no longer uses, so that memory follows what runs now and does not
//! creep up to the cap.
//!
//! A use marks an entry. A sweep drops the entries that are not marked, and unmarks the rest.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The time between sweeps. So an entry goes once it has been unused for one to two of these.
pub const KEEP_UNUSED: Duration = Duration::from_mins(3);

pub struct Aged<T> {
    value: T,
    was_used: Cell<bool>,
}

impl<T> From<T> for Aged<T> {
    fn from(value: T) -> Self {
        Self { value, was_used: true.into() }
    }
}

impl<T> Aged<T> {
    #[inline]
    pub fn get(&self) -> &T {
        self.was_used.set(true);
        &self.value
    }

    /// This does not count as a use.
    pub fn peek(&self) -> &T {
        &self.value
    }

    /// Whether it was used since the last sweep. Call this once in each sweep.
    pub fn survives_sweep(&self) -> bool {
        self.was_used.take()
    }
}

/// Tells the owner of some caches when to sweep them.
pub struct SweepTimer(Instant);

impl Default for SweepTimer {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl SweepTimer {
    pub fn is_due(&mut self) -> bool {
        let is_due = self.0.elapsed() >= KEEP_UNUSED;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}
