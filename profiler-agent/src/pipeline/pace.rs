//! How often events are passed on. At rest, waking three threads with cold caches is nearly all that
//! the agent costs, so it does that as seldom as it can.

use std::time::Duration;

use crate::events::{Event, EventData};
use crate::sys::Monotonic;

/// While the kernel is sending stack copies it is waiting for tables, and then sooner is cheaper.
const URGENT: Duration = Duration::from_millis(30);
/// A young process may end at any time, and some of its names can be read only while it lives.
const ALERT: Duration = Duration::from_millis(250);
/// A worker that is forked for one task may end within one such tick. So the first ticks after a start are urgent.
const STAY_URGENT: Duration = Duration::from_millis(120);
const STAY_ALERT: Duration = Duration::from_secs(5);
/// A sample must be ready for queries within two seconds.
const CALM: Duration = Duration::from_millis(1500);
/// Each fork, exec, mmap and exit wakes the agent, so that it can open a new file in time. A build or a
/// script runs the same few files over and over, and then these records are left to gather.
const GATHER: Duration = URGENT;
/// After a read of this many bytes they gather for less long, so that perf's rings cannot fill.
const MANY_BYTES: usize = 16 << 10;
const GATHER_MANY: Duration = Duration::from_millis(10);
const STAY_WATCHFUL: Duration = Duration::from_secs(1);

pub struct Pace {
    is_daemon: bool,
    is_urgent: bool,
    last_start: Monotonic,
    last_new_code: Monotonic,
}

impl Pace {
    pub fn new(is_daemon: bool, now: Monotonic) -> Self {
        Self { is_daemon, is_urgent: true, last_start: now, last_new_code: now }
    }

    /// Returns how long after the batch at `last` the next one is due.
    pub fn tick(&self, last: Monotonic) -> Duration {
        match self.is_daemon && last.since(self.last_start) >= STAY_ALERT {
            _ if self.is_urgent || last.since(self.last_start) < STAY_URGENT => URGENT,
            true => CALM,
            false => ALERT,
        }
    }

    /// Returns for how long the next records of processes may lie unread, after a read of so many bytes of them.
    pub fn gathering_delay(&self, now: Monotonic, read_bytes: usize) -> Option<Duration> {
        (self.is_daemon && read_bytes > 0 && now.since(self.last_new_code) >= STAY_WATCHFUL)
            .then_some(if read_bytes < MANY_BYTES { GATHER } else { GATHER_MANY })
    }

    /// A new program or file was seen, so records are read at once for a while.
    pub fn saw_new_code(&mut self, now: Monotonic) {
        self.last_new_code = now;
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// New code will need tables soon.
    pub fn notice(&mut self, event: &Event) {
        if matches!(event.data, EventData::Exec { .. } | EventData::Fork { .. }) {
            self.last_start = event.time;
        }
    }

    pub fn passed_on(&mut self, events: &[Event]) {
        let copies = events.iter().filter(|event| event.has_stack_copy()).count();
        // A recorded command may end at any time, and the names of its runtime's frames go with it.
        self.is_urgent = copies > 0 && 4 * copies >= events.len()
            || !self.is_daemon && events.iter().any(Event::has_runtime_frames);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{Pid, Tid};

    fn second(count: u64) -> Monotonic {
        Monotonic(count * 1_000_000_000)
    }

    #[test]
    fn only_the_daemon_lets_records_gather_and_not_just_after_new_code() {
        assert_eq!(Pace::new(false, second(0)).gathering_delay(second(10), 1), None);
        let mut pace = Pace::new(true, second(0));
        pace.saw_new_code(second(10));
        assert_eq!([10, 11].map(|now| pace.gathering_delay(second(now), 1)), [None, Some(GATHER)]);
        assert_eq!(pace.gathering_delay(second(11), MANY_BYTES), Some(GATHER_MANY));
    }

    #[test]
    fn a_new_process_quickens_the_pace_for_a_while() {
        let mut pace = Pace::new(true, second(0));
        pace.passed_on(&[]);
        assert_eq!(pace.tick(second(10)), CALM);
        let data = EventData::Fork { pid: Pid(2), parent: Pid(1), parent_tid: Tid(1) };
        pace.notice(&Event { time: second(10), data });
        pace.passed_on(&[]);
        assert_eq!([10, 11, 15].map(|now| pace.tick(second(now))), [URGENT, ALERT, CALM]);
    }
}
