//! Decides whether a long wait is a stall.

use profiler_common::record::Wait;
use profiler_common::sites::{Habit, flag};
use profiler_model::{Cause, Dictionary, Stall, WokenBy};

use super::Stretch;
use super::blame::{self, Waking};
use super::busy::Runs;
use super::causes::{self, Blocking};
use super::recent::{Pause, Recent};

/// A wait for a reply is a stall if it is so many times as long as is usual at its site.
const SLOWER_THAN_USUAL: u64 = 10;
/// Other comparisons with a thread's habits use this factor.
const LONGER_THAN_IDLE: u64 = 4;

pub struct Examiner<'a> {
    pub shortest_ns: u64,
    pub recent: &'a Recent,
    pub runs: &'a Runs,
}

impl Examiner<'_> {
    pub fn examine(
        &self,
        mut stretch: Stretch,
        wait: Wait,
        waking: Option<Waking>,
        dictionary: &mut Dictionary,
    ) -> Pause {
        // The time in which it had no CPU comes again as contention.
        let slept = wait.runnable_ns < wait.duration_ns;
        let blocking = if slept { causes::blocking(&stretch.stack) } else { Blocking::Unknown };
        let cause = match (blocking, &waking) {
            (Blocking::Obstacle(cause) | Blocking::Request(cause), _) => cause,
            (Blocking::Poll | Blocking::Events, Some(waking)) if waking.by == WokenBy::Timer => {
                Cause::Sleep
            }
            (Blocking::Poll | Blocking::Events, Some(waking)) => waking.channel.unwrap_or_default(),
            _ => Cause::Other,
        };
        if cause == Cause::Lock {
            stretch.range.start = stretch.range.end.minus(wait.with_retries_ns);
        }
        let mut pause = Pause { stretch, cause, futex: wait.futex, stall: None };
        let asleep_ns = pause.stretch.length().saturating_sub(wait.runnable_ns);
        if wait.habit.has(flag::ROUTINE) || asleep_ns < self.shortest_ns / 2 {
            return pause;
        }
        // A thread that came late to a queue is a part of the stall, although its own wait is short.
        let is_long = asleep_ns >= self.shortest_ns
            || blame::ahead_in_queue(&pause, waking.as_ref(), self.recent).is_some();
        if is_long && self.is_held_up(&pause, blocking, wait.habit, waking.as_ref()) {
            let usual_ns = 1000 * u64::from(wait.habit.usual_us);
            let was_cut_short = waking.as_ref().is_some_and(|waking| waking.interrupts(&pause));
            let stall = blame::trace(&pause, waking, self.recent, dictionary);
            // The thread has left the queue, and the waiters behind it may yet learn of the holder.
            if was_cut_short && stall.culprit.is_none() {
                pause.futex = 0;
            }
            pause.stall = Some(Stall { cause, usual_ns, ..stall });
        }
        pause
    }

    /// If not, the thread had nothing to do, or that cannot be ruled out.
    fn is_held_up(
        &self,
        pause: &Pause,
        blocking: Blocking,
        habit: Habit,
        waking: Option<&Waking>,
    ) -> bool {
        let exceeds = |factor: u64, usual_us: u32| {
            pause.stretch.length() / 1000 >= factor * u64::from(usual_us)
        };
        let is_main = habit.has(flag::MAIN_SITE);
        let is_event_loop =
            habit.has(flag::EVENT_LOOP) || self.runs.is_event_loop(pause.stretch.labels.tid);
        let is_out_of_habit = match habit.usual_us {
            _ if is_main => false,
            0 => {
                is_event_loop
                    || (habit.has(flag::SEASONED)
                        && habit.main_usual_us != 0
                        && exceeds(LONGER_THAN_IDLE, habit.main_usual_us))
            }
            usual_us => exceeds(SLOWER_THAN_USUAL, usual_us),
        };
        match (blocking, pause.cause) {
            // Some servers park their idle threads on a lock.
            (Blocking::Obstacle(_), Cause::Lock) if is_main && habit.has(flag::REPEATED) => {
                exceeds(LONGER_THAN_IDLE, habit.usual_us)
            }
            (Blocking::Obstacle(_), _) => true,
            (Blocking::Request(_), Cause::Sleep) => {
                is_out_of_habit || (is_event_loop && !(is_main && habit.has(flag::REPEATED)))
            }
            // Before 3.11, Python sleeps in `select`.
            (Blocking::Poll, Cause::Sleep) => is_event_loop && is_out_of_habit,
            (Blocking::Request(_) | Blocking::Poll, Cause::Network | Cause::Pipe) => {
                is_out_of_habit
                    || (habit.usual_us != 0
                        && exceeds(SLOWER_THAN_USUAL, habit.usual_us)
                        && waking.is_some_and(|waking| self.was_stalled(waking, &pause.stretch)))
            }
            _ => false,
        }
    }

    /// Whether the waker was itself stalled for most of the wait.
    fn was_stalled(&self, waking: &Waking, wait: &Stretch) -> bool {
        let Some(tid) = waking.waker.as_ref().map(|waker| waker.labels.tid) else { return false };
        let is_most = |stretch: &Stretch| 2 * stretch.overlap(&wait.range) >= wait.length();
        let mut pauses = self.recent.pauses_since(wait.range.start);
        pauses.any(|pause| {
            pause.stretch.labels.tid == tid && pause.stall.is_some() && is_most(&pause.stretch)
        }) || self
            .runs
            .latest_stall(tid, self.recent)
            .is_some_and(|run| 2 * wait.overlap(&run) >= wait.length())
    }
}
