//! Follows a chain of wake-ups back to its start, and finds what the thread there was doing.

use profiler_common::record::WakeUp;
use profiler_model::time::UnixNanos;
use profiler_model::{Cause, Dictionary, Interned, Labels, Party, Stack, Stall, WokenBy};

use super::common_stack::common_stack;
use super::recent::{Pause, Recent};
use super::{Stretch, causes};

/// The stack that stands for a thread's run is common to this share of its samples.
const ACTIVITY_SHARE: f64 = 0.9;

pub struct Waking {
    pub time: UnixNanos,
    pub by: WokenBy,
    /// Whether data came through a socket or a pipe.
    pub channel: Option<Cause>,
    /// `None` unless a thread did it.
    pub waker: Option<Party>,
    waker_futex: u64,
    is_by_futex: bool,
}

impl Waking {
    /// `current` is what the CPU ran, and has a pid of 0 if that is out of scope.
    pub fn new(wake_up: WakeUp, current: Stretch) -> Self {
        let (by, channel) = (causes::waker(&current.stack), causes::channel(&current.stack));
        let is_by_futex = causes::wakes_a_futex(&current.stack);
        let waker = (by == WokenBy::Thread).then(|| {
            if current.labels.pid != 0 {
                return Party { labels: current.labels, stack: Some(current.stack) };
            }
            let (pid, tid, comm) =
                (wake_up.waker_pid, wake_up.waker_tid, current.labels.comm.clone());
            Party {
                labels: Interned::alone(Labels { pid, tid, comm, ..Labels::default() }),
                stack: None,
            }
        });
        let (time, waker_futex) = (current.range.end, wake_up.waker_futex);
        Self { time, by, channel, waker, waker_futex, is_by_futex }
    }

    /// Whether a timer or a signal cut a wait for a futex short. That says nothing of the holder.
    pub fn interrupts(&self, wait: &Pause) -> bool {
        wait.futex != 0 && wait.cause == Cause::Lock && !self.is_by_futex
    }
}

/// A condition variable has two futexes, side by side.
fn is_same_lock(futex: u64, other: u64) -> bool {
    futex != 0 && futex.abs_diff(other) <= 4
}

/// The stall of an earlier waiter whose cause is also this wait's.
pub fn ahead_in_queue<'a>(
    wait: &Pause,
    waking: Option<&Waking>,
    recent: &'a Recent,
) -> Option<&'a Stall> {
    let waker = waking.and_then(|waking| waking.waker.as_ref()).map(|waker| waker.labels.tid);
    let Stretch { range, labels, .. } = &wait.stretch;
    let middle = range.end.minus(wait.stretch.length() / 2);
    recent.pauses_since(middle).find_map(|other| {
        let stall = other.stall.as_ref().filter(|_| other.stretch.labels.tid != labels.tid)?;
        // A thread that has not waited can take the lock in between, so the waker does not matter.
        let same_lock =
            other.stretch.labels.pid == labels.pid && is_same_lock(wait.futex, other.futex);
        let passes_it_on = Some(other.stretch.labels.tid) == waker
            && 2 * other.stretch.overlap(range) >= wait.stretch.length()
            && (stall.culprit.is_some()
                || (other.cause == Cause::Lock && wait.cause == Cause::Lock && wait.futex == 0))
            && other.cause.is_wait();
        let blames_itself =
            stall.culprit.as_ref().is_some_and(|culprit| culprit.labels.tid == labels.tid);
        ((same_lock || passes_it_on) && !blames_itself).then_some(stall)
    })
}

/// Returns a stall that says who woke the thread and who is to blame.
pub fn trace(
    wait: &Pause,
    waking: Option<Waking>,
    recent: &Recent,
    dictionary: &mut Dictionary,
) -> Stall {
    let waking = waking.filter(|waking| waking.waker.is_none() || !waking.interrupts(wait));
    let ahead = ahead_in_queue(wait, waking.as_ref(), recent);
    let is_by_waiter =
        waking.as_ref().is_some_and(|waking| is_same_lock(wait.futex, waking.waker_futex));
    let (woken_by, waker) = waking.map_or(Default::default(), |waking| (waking.by, waking.waker));
    // The thread that completes I/O has not caused its delay.
    let has_culprit =
        matches!(wait.cause, Cause::Lock | Cause::Network | Cause::Pipe | Cause::Other);
    let (culprit, activity) = match (ahead, &waker) {
        _ if !has_culprit => (None, None),
        (Some(ahead), _) => (ahead.culprit.clone(), ahead.activity.clone()),
        (None, Some(waker)) if !is_by_waiter => {
            (Some(waker.clone()), activity(waker, &wait.stretch, recent, dictionary))
        }
        (None, _) => (None, None),
    };
    Stall { woken_by, waker, culprit, activity, ..Stall::default() }
}

/// What the thread did for at least half of the wait.
fn activity(
    thread: &Party,
    wait: &Stretch,
    recent: &Recent,
    dictionary: &mut Dictionary,
) -> Option<(Cause, Interned<Stack>)> {
    let tid = thread.stack.as_ref().map(|_| thread.labels.tid)?;
    let own = Vec::from_iter(
        recent.pauses_since(wait.range.start).filter(|pause| pause.stretch.labels.tid == tid),
    );
    let time_of = |pause: &Pause| pause.stretch.overlap(&wait.range);
    for cause in Cause::ALL {
        let alike = || own.iter().filter(|pause| pause.cause == cause);
        if 2 * alike().map(|pause| time_of(pause)).sum::<u64>() >= wait.length() {
            return alike()
                .max_by_key(|pause| time_of(pause))
                .map(|pause| (cause, pause.stretch.stack.clone()));
        }
    }
    let known = recent.known(&wait.range);
    let ticks = recent.ticks(&known).filter(|tick| tick.labels.tid == tid);
    let stacks = Vec::from_iter(ticks.map(|tick| &*tick.stack));
    let has_run = 2 * stacks.len() as u64 * recent.period_ns >= known.end.since(known.start);
    Some((Cause::Busy, common_stack(&stacks, ACTIVITY_SHARE, dictionary).filter(|_| has_run)?))
}
