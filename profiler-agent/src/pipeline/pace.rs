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

pub struct Pace {
    is_patient: bool,
    is_urgent: bool,
    last_start: Monotonic,
}

impl Pace {
    pub fn new(is_patient: bool, now: Monotonic) -> Self {
        Self { is_patient, is_urgent: true, last_start: now }
    }

    /// From the last passing on to the next.
    pub fn tick(&self, last: Monotonic) -> Duration {
        match self.is_patient && last.since(self.last_start) >= STAY_ALERT {
            _ if self.is_urgent => URGENT,
            true => CALM,
            false => ALERT,
        }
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

    #[test]
    fn a_new_process_quickens_the_pace_for_a_while() {
        let second = |count: u64| Monotonic(count * 1_000_000_000);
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
