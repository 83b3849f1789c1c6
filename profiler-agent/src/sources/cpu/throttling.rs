//! Makes up for the time for which the kernel has stopped the sampling clocks.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::events::sideband::Throttle;
use crate::events::{Event, EventData, Payload};
use crate::ids::{Pid, Tid};
use crate::sys::Monotonic;

/// A clock that is stopped for longer has gone idle, and missed nothing.
const LONGEST_STOP: Duration = Duration::from_millis(20);

/// A thread that has no sample for so long after a stop has none that could stand for that time.
const MAX_DEBT_AGE: Duration = Duration::from_secs(2);

/// The time for which clocks were stopped while a thread in scope ran.
///
/// At the lowest limits the kernel stops a clock after every sample, whatever the frequency. So a
/// thread's sample counts once more for each period that the thread has been owed until then.
#[derive(Default)]
pub struct StoppedTime {
    /// By clock: when it was stopped, and in which thread.
    stopped: FxHashMap<u64, (Monotonic, Tid)>,
    /// Maps each thread to the start and length of the stops that it is owed.
    owed: FxHashMap<Tid, VecDeque<(Monotonic, u64)>>,
    /// What no sample stands for, and does not yet add up to a period.
    lost_ns: u64,
}

impl StoppedTime {
    pub fn note(&mut self, throttle: Throttle, in_scope: impl FnOnce(Pid) -> bool) {
        match throttle {
            Throttle::Stopped { time, clock, pid, tid } => {
                self.stopped.extend(in_scope(pid).then_some((clock, (time, tid))))
            }
            Throttle::Resumed { time, clock } => {
                if let Some((since, tid)) = self.stopped.remove(&clock) {
                    self.owed
                        .entry(tid)
                        .or_default()
                        .push_back((since, time.since(since).min(LONGEST_STOP).as_nanos() as u64));
                }
            }
        }
    }

    /// Repeats samples among `events`, which end at `until`. Returns how many it has added, and for
    /// how many it has found no sample to repeat.
    pub fn make_up(
        &mut self,
        events: &mut Vec<Event>,
        until: Monotonic,
        period_ns: u64,
    ) -> [u64; 2] {
        if self.owed.is_empty() || period_ns == 0 {
            return [0; 2];
        }
        let count = events.len();
        for event in std::mem::take(events) {
            if let EventData::Sample(sample) = &event.data
                && matches!(sample.payload, Payload::Cpu { .. })
                && let Some(stops) = self.owed.get_mut(&sample.tid)
            {
                let due = stops.drain(..stops.partition_point(|(since, _)| *since <= event.time));
                let owed_ns: u64 = due.map(|(_, nanos)| nanos).sum();
                stops.push_front((event.time, owed_ns % period_ns));
                events.extend(
                    (0..owed_ns / period_ns).map(|_| Event {
                        time: event.time,
                        data: EventData::Sample(sample.clone()),
                    }),
                );
            }
            events.push(event);
        }
        let lapsed = self.owed.extract_if(|_, stops| {
            stops.front().is_none_or(|(since, _)| until.since(*since) > MAX_DEBT_AGE)
        });
        self.lost_ns += lapsed.flat_map(|(_, stops)| stops).map(|(_, nanos)| nanos).sum::<u64>();
        let lost = self.lost_ns / period_ns;
        self.lost_ns %= period_ns;
        [(events.len() - count) as u64, lost]
    }
}
