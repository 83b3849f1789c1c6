//! How often events are passed on. At rest, waking three threads with cold caches is nearly all that
//! the agent costs, so it does that as seldom as it can.

use std::time::Duration;

use crate::events::{Event, What};
use crate::kernel::Monotonic;

/// While the kernel is sending stack copies it is waiting for tables, and then sooner is cheaper.
const URGENT: Duration = Duration::from_millis(30);
/// A young process may end at any time, and some of its names can be read only while it lives.
const ALERT: Duration = Duration::from_millis(250);
const STAY_ALERT: Duration = Duration::from_secs(5);
const CALM: Duration = Duration::from_secs(1);
/// Each fork, exec, mmap and exit wakes the agent, so that it can open a new file in time. A build or a
/// script runs the same few files over and over, and then these records are left to gather.
const DOZE: Duration = Duration::from_millis(10);
const STAY_WATCHFUL: Duration = Duration::from_secs(1);

pub struct Pace {
    is_patient: bool,
    is_urgent: bool,
    last_start: Monotonic,
    last_surprise: Monotonic,
}

impl Pace {
    pub fn new(is_patient: bool, now: Monotonic) -> Self {
        Self { is_patient, is_urgent: true, last_start: now, last_surprise: now }
    }

    /// From the last passing on to the next.
    pub fn tick(&self, last: Monotonic) -> Duration {
        match self.is_patient && last.since(self.last_start) >= STAY_ALERT {
            _ if self.is_urgent => URGENT,
            true => CALM,
            false => ALERT,
        }
    }

    /// For how long the next records of processes may lie unread.
    pub fn doze(&self, now: Monotonic) -> Option<Duration> {
        (self.is_patient && now.since(self.last_surprise) >= STAY_WATCHFUL).then_some(DOZE)
    }

    /// A record came that could not have waited.
    pub fn surprise(&mut self, now: Monotonic) {
        self.last_surprise = now;
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// New code will need tables soon.
    pub fn notice(&mut self, event: &Event) {
        if matches!(event.what, What::Exec { .. } | What::Fork { .. }) {
            (self.is_urgent, self.last_start) = (true, event.time);
        }
    }

    pub fn passed_on(&mut self, events: &[Event]) {
        let copies = events.iter().filter(|event| event.has_stack_copy()).count();
        self.is_urgent = copies > 0 && 4 * copies >= events.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(count: u64) -> Monotonic {
        Monotonic(count * 1_000_000_000)
    }

    #[test]
    fn only_a_patient_pipeline_dozes_and_not_just_after_a_surprise() {
        assert_eq!(Pace::new(false, second(0)).doze(second(10)), None);
        let mut pace = Pace::new(true, second(0));
        pace.surprise(second(10));
        assert_eq!([10, 11].map(|now| pace.doze(second(now))), [None, Some(DOZE)]);
    }

    #[test]
    fn a_new_process_quickens_the_pace_for_a_while() {
        let mut pace = Pace::new(true, second(0));
        pace.passed_on(&[]);
        assert_eq!(pace.tick(second(10)), CALM);
        let what = What::Fork { pid: 2, parent: 1, parent_tid: 1 };
        pace.notice(&Event { time: second(10), what });
        assert_eq!(pace.tick(second(10)), URGENT);
        pace.passed_on(&[]);
        assert_eq!([11, 15].map(|now| pace.tick(second(now))), [ALERT, CALM]);
    }
}
