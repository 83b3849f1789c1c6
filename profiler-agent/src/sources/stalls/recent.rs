//! What all threads did in the last few seconds.

use std::collections::VecDeque;
use std::ops::Range;

use profiler_model::time::UnixNanos;
use profiler_model::{Cause, Interned, Labels, Stack, Stall};

use super::Stretch;

pub const KEPT_NS: u64 = 6_000_000_000;
const MAX_TICKS: usize = 64 << 10;
const MAX_PAUSES: usize = 4 << 10;

/// A CPU sample.
pub struct Tick {
    pub time: UnixNanos,
    pub cpu: u16,
    pub labels: Interned<Labels>,
    pub stack: Interned<Stack>,
}

/// A long wait, or a stretch with too little CPU time.
pub struct Pause {
    pub stretch: Stretch,
    pub cause: Cause,
    /// The address of the futex that it was for, or 0.
    pub futex: u64,
    /// `None` if it was no stall.
    pub stall: Option<Stall>,
}

#[derive(Default)]
pub struct Recent {
    pub period_ns: u64,
    ticks: VecDeque<Tick>,
    /// In the order of their ends.
    pauses: VecDeque<Pause>,
    /// From this time on, no tick is missing.
    whole_from: Option<UnixNanos>,
}

impl Recent {
    pub fn add_tick(&mut self, tick: Tick) {
        self.whole_from.get_or_insert(tick.time);
        if self.ticks.len() == MAX_TICKS {
            self.whole_from = self.ticks.pop_front().map(|oldest| oldest.time);
        }
        self.ticks.push_back(tick);
    }

    pub fn add_pause(&mut self, pause: Pause) {
        if self.pauses.len() == MAX_PAUSES {
            self.pauses.pop_front();
        }
        self.pauses.push_back(pause);
    }

    pub fn forget_old(&mut self, now: UnixNanos) {
        let from = now.minus(KEPT_NS);
        self.whole_from = Some(self.whole_from.unwrap_or(now).max(from));
        self.ticks.drain(..self.ticks.partition_point(|tick| tick.time < from));
        self.pauses.drain(..self.pauses.partition_point(|pause| pause.stretch.range.end < from));
    }

    /// The part of the range that is still known.
    pub fn known(&self, range: &Range<UnixNanos>) -> Range<UnixNanos> {
        range.start.max(self.whole_from.unwrap_or(range.start))..range.end
    }

    pub fn ticks(&self, range: &Range<UnixNanos>) -> impl Iterator<Item = &Tick> {
        let [first, end] = [range.start, range.end]
            .map(|time| self.ticks.partition_point(|tick| tick.time < time));
        self.ticks.range(first..end.max(first))
    }

    /// Those that have ended since `time`, the latest first.
    pub fn pauses_since(&self, time: UnixNanos) -> impl Iterator<Item = &Pause> {
        self.pauses.iter().rev().take_while(move |pause| pause.stretch.range.end >= time)
    }
}
