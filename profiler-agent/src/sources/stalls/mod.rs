//! Finds stalls among the waits, wake-ups and CPU samples, as they pass in the order of their times.
//!
//! `docs/stalls.md` states the rules. Each stall is one sample for each thread that it held up.

mod blame;
mod busy;
mod causes;
mod common_stack;
mod contention;
mod recent;
mod tally;
mod waits;

use std::ops::Range;
use std::time::Duration;

use profiler_common::record::Wait;
use profiler_common::sites::flag;
use profiler_model::time::{UnixNanos, nanos};
use profiler_model::{Dictionary, Interned, Kind, Labels, Outcome, Sample, Stack, Stall, Weight};
use rustc_hash::FxHashMap;
pub use tally::Tally;

use self::blame::Waking;
use self::busy::Runs;
use self::recent::{Recent, Tick};
use self::tally::Episodes;
use super::probe_frames::with_leaf;
use crate::events::Payload;

/// One thread, at one place, for a stretch of time.
#[derive(Clone)]
struct Stretch {
    range: Range<UnixNanos>,
    labels: Interned<Labels>,
    stack: Interned<Stack>,
}

impl Stretch {
    fn length(&self) -> u64 {
        self.range.end.since(self.range.start)
    }

    fn overlap(&self, other: &Range<UnixNanos>) -> u64 {
        self.range.end.min(other.end).since(self.range.start.max(other.start))
    }

    fn into_sample(self, stall: Stall) -> Sample {
        let weight = Weight { count: (stall.dropped_waits == 0).into(), nanos: self.length() };
        Sample {
            time: Some(self.range.end),
            kind: Kind::Stall,
            stall: Some(stall.into()),
            ..Sample::new(self.labels, self.stack, weight)
        }
    }
}

pub struct Detector {
    shortest_ns: u64,
    recent: Recent,
    runs: Runs,
    /// By the thread that was woken, until its wait comes.
    wakings: FxHashMap<u32, Waking>,
    /// By pid, one of the unusual waits that stands for others, and how many of those there were.
    dropped: FxHashMap<u32, (Stretch, u64)>,
    episodes: Episodes,
    found: Vec<Sample>,
}

impl Detector {
    pub fn new(shortest: Duration) -> Self {
        Self {
            shortest_ns: nanos(shortest),
            recent: Recent::default(),
            runs: Runs::new(nanos(shortest)),
            wakings: FxHashMap::default(),
            dropped: FxHashMap::default(),
            episodes: Episodes::default(),
            found: Vec::new(),
        }
    }

    pub fn observe(&mut self, payload: Payload, sample: &Sample, dictionary: &mut Dictionary) {
        let Some(time) = sample.time else { return };
        let mut stretch = |length| Stretch {
            range: time.minus(length)..time,
            labels: sample.labels.clone(),
            stack: with_leaf(&sample.stack, None, dictionary),
        };
        // A kernel thread has no work of its own that could be late.
        let can_stall = sample.stack.outcome != Outcome::NoUserStack;
        match payload {
            Payload::Cpu { period, cpu, progress } => {
                let (labels, stack) = (sample.labels.clone(), sample.stack.clone());
                let tick = Tick { time, cpu, labels, stack };
                self.recent.period_ns = period;
                if can_stall {
                    self.found.extend(self.runs.observe(&tick, progress, &self.recent, dictionary));
                }
                self.recent.add_tick(tick);
            }
            Payload::WakeUp(wake_up) => {
                self.wakings.insert(wake_up.sleeper_tid, Waking::new(wake_up, stretch(0)));
            }
            Payload::Wait(wait) | Payload::RetriedWait(wait) if can_stall => {
                self.note_wait(stretch(wait.duration_ns), wait, dictionary)
            }
            Payload::UnfinishedWait(wait) if can_stall => {
                self.note_wait(stretch(wait.duration_ns), wait.into(), dictionary)
            }
            Payload::Contention { delay, cpu } if can_stall => {
                let stretch = stretch(delay.duration_ns);
                self.found.extend(contention::examine(
                    stretch,
                    delay,
                    cpu,
                    &mut self.recent,
                    dictionary,
                ));
            }
            _ => {}
        }
    }

    fn note_wait(&mut self, stretch: Stretch, wait: Wait, dictionary: &mut Dictionary) {
        if wait.habit.has(flag::OVER_ALLOWANCE) && wait.count > 1 {
            let (_, count) = self.dropped.entry(stretch.labels.pid).or_insert((stretch.clone(), 0));
            *count += u64::from(wait.count - 1);
        }
        let waking = self.wakings.remove(&stretch.labels.tid);
        let waking = waking.filter(|waking| waking.time >= stretch.range.start);
        let Self { shortest_ns, recent, runs, .. } = self;
        let past = waits::Examiner { shortest_ns: *shortest_ns, recent, runs }
            .examine(stretch, wait, waking, dictionary);
        self.found.extend(past.stall.clone().map(|stall| past.stretch.clone().into_sample(stall)));
        self.recent.add_pause(past);
    }

    /// Returns the stalls that have been found, once all that happened before `now` has been observed.
    pub fn take_until(&mut self, now: UnixNanos, dictionary: &mut Dictionary) -> Vec<Sample> {
        self.found.extend(self.runs.close_silent(now, &self.recent, dictionary));
        self.episodes.count(&self.found, now);
        self.recent.forget_old(now);
        self.wakings.retain(|_, waking| now.since(waking.time) < recent::KEPT_NS);
        let marker = |(stretch, dropped_waits): (Stretch, u64)| {
            stretch.into_sample(Stall { dropped_waits, ..Stall::default() })
        };
        self.found.extend(self.dropped.drain().map(|(_, dropped)| marker(dropped)));
        std::mem::take(&mut self.found)
    }

    pub fn tally(&self) -> Tally {
        self.episodes.tally
    }
}
