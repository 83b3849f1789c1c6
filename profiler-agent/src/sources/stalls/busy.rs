//! Finds the runs in which a thread that usually does short pieces of work stayed in one for long.

use std::ops::Range;

use profiler_common::record::Progress;
use profiler_model::time::UnixNanos;
use profiler_model::{Cause, Dictionary, FrameKind, Interned, Labels, Sample, Stack, Stall};
use rustc_hash::FxHashMap;

use super::common_stack::{common_path, common_stack, starts_with};
use super::recent::{KEPT_NS, Recent, Tick};
use super::{Stretch, causes};

/// The samples of so much time before a run are needed, to tell whether it is unusual.
const MIN_WATCHED_NS: u64 = 500_000_000;
/// A thread that has slept less often has no usual run yet.
const MIN_SLEEPS: u64 = 20;
/// A stall is at least so many times as long as the thread's usual run.
const LONGER_THAN_USUAL: u64 = 20;
const MIN_TICKS: usize = 5;
/// A run that goes on is reported in pieces of this length, so that it shows while it lasts.
const PIECE_NS: u64 = 2_000_000_000;
/// A thread with no sample for this long has ended its run.
const SILENCE_NS: u64 = 200_000_000;
/// The place of a stall is common to the first share of the run's samples. The stack that is reported is
/// common to the second share of those between the first and the last at that place.
const PLACE_SHARE: f64 = 0.75;
const STACK_SHARE: f64 = 0.95;
/// A loop that never sleeps gives runs of samples at one place by chance. A stall is less likely than this.
const MAX_CHANCE: f64 = 1e-7;

/// The samples of one thread since it last slept, read, wrote or used a socket.
struct Run {
    labels: Interned<Labels>,
    /// At the first of them.
    progress: Progress,
    ticks: Vec<(UnixNanos, Interned<Stack>)>,
    seen_at: UnixNanos,
    is_event_loop: bool,
    /// How many samples of the thread have been in a call on a socket or for events.
    exchanges: u64,
    /// Where the last stall of the thread was, and whether this run is a further piece of it.
    last_stall: Option<Range<UnixNanos>>,
    goes_on: bool,
}

pub struct Runs {
    shortest_ns: u64,
    by_tid: FxHashMap<u32, Run>,
}

impl Runs {
    pub fn new(shortest_ns: u64) -> Self {
        Self { shortest_ns, by_tid: FxHashMap::default() }
    }

    pub fn is_event_loop(&self, tid: u32) -> bool {
        self.by_tid.get(&tid).is_some_and(|run| run.is_event_loop)
    }

    /// The time of the thread's latest stall, which may still be going on.
    pub fn latest_stall(&self, tid: u32, recent: &Recent) -> Option<Range<UnixNanos>> {
        let run = self.by_tid.get(&tid)?;
        let open = run.stalled_ticks(self.shortest_ns, recent);
        open.map(|ticks| time_of(ticks, recent)).or(run.last_stall.clone())
    }

    pub fn observe(
        &mut self,
        tick: &Tick,
        progress: Progress,
        recent: &Recent,
        dictionary: &mut Dictionary,
    ) -> Option<Sample> {
        if progress.sleeps < MIN_SLEEPS {
            return None;
        }
        let new = || Run {
            labels: tick.labels.clone(),
            progress,
            ticks: Vec::new(),
            seen_at: tick.time,
            is_event_loop: false,
            exchanges: 0,
            last_stall: None,
            goes_on: false,
        };
        let run = self.by_tid.entry(tick.labels.tid).or_insert_with(new);
        if run.progress.created_at != progress.created_at {
            *run = new();
        }
        let in_kernel =
            tick.stack.frames.first().is_some_and(|leaf| leaf.kind == FrameKind::Kernel);
        let exchange = in_kernel.then(|| causes::exchange(&tick.stack)).flatten();
        let is_exchange = exchange.is_some();
        let has_paused = is_exchange
            || (run.progress.sleeps, run.progress.transfers)
                != (progress.sleeps, progress.transfers);
        let is_long =
            run.ticks.first().is_some_and(|(first, _)| tick.time.since(*first) >= PIECE_NS);
        let stall = (has_paused || is_long)
            .then(|| run.close(self.shortest_ns, recent, dictionary))
            .flatten();
        if has_paused || is_long {
            run.goes_on = !has_paused && stall.is_some();
        }
        if run.ticks.is_empty() && !run.goes_on {
            (run.progress, run.labels) = (progress, tick.labels.clone());
        }
        run.is_event_loop |= exchange == Some(causes::Exchange::Events);
        run.exchanges += u64::from(is_exchange);
        run.seen_at = tick.time;
        run.ticks.extend((!is_exchange).then(|| (tick.time, tick.stack.clone())));
        stall
    }

    /// Ends the runs of the threads that have stopped running.
    pub fn close_silent(
        &mut self,
        now: UnixNanos,
        recent: &Recent,
        dictionary: &mut Dictionary,
    ) -> Vec<Sample> {
        let mut stalls = Vec::new();
        self.by_tid.retain(|_, run| {
            let silence_ns = now.since(run.seen_at);
            if silence_ns > SILENCE_NS + 3 * recent.period_ns {
                stalls.extend(run.close(self.shortest_ns, recent, dictionary));
                (run.ticks, run.goes_on) = Default::default();
            }
            silence_ns < KEPT_NS
        });
        stalls
    }
}

fn time_of(ticks: &[(UnixNanos, Interned<Stack>)], recent: &Recent) -> Range<UnixNanos> {
    ticks[0].0.minus(recent.period_ns / 2)..ticks[ticks.len() - 1].0.plus(recent.period_ns / 2)
}

impl Run {
    fn usual_ns(&self) -> u64 {
        // A server under full load seldom sleeps. A compiler also reads and writes, but serves nobody.
        let Progress { runtime_ns, sleeps, transfers, .. } = self.progress;
        runtime_ns / (sleeps + if self.exchanges > 0 { transfers + self.exchanges } else { 0 })
    }

    /// The part of the run that is a stall.
    fn stalled_ticks(
        &self,
        shortest_ns: u64,
        recent: &Recent,
    ) -> Option<&[(UnixNanos, Interned<Stack>)]> {
        if self.goes_on {
            return Some(&*self.ticks).filter(|ticks| !ticks.is_empty());
        }
        let is_long = |count: usize| {
            count >= MIN_TICKS
                && count as u64 * recent.period_ns
                    >= shortest_ns.max(LONGER_THAN_USUAL * self.usual_ns())
        };
        if !is_long(self.ticks.len()) {
            return None;
        }
        let place =
            common_path(&Vec::from_iter(self.ticks.iter().map(|(_, stack)| &**stack)), PLACE_SHARE);
        let is_there = |(_, stack): &(_, Interned<Stack>)| starts_with(stack, &place);
        let ticks = &self.ticks
            [self.ticks.iter().position(is_there)?..=self.ticks.iter().rposition(is_there)?];

        let stacks = Vec::from_iter(ticks.iter().map(|(_, stack)| &**stack));
        let (path, start) = (common_path(&stacks, STACK_SHARE), self.ticks[0].0);
        let before = recent.known(&(start.minus(KEPT_NS)..start));
        let watched_ns = before.end.since(before.start);
        let earlier = recent
            .ticks(&before)
            .filter(|tick| tick.labels.tid == self.labels.tid && starts_with(&tick.stack, &path));
        let share = (earlier.count() as u64 * recent.period_ns) as f64 / watched_ns.max(1) as f64;
        let is_chance = share.powi(ticks.len() as i32) > MAX_CHANCE;
        (is_long(ticks.len()) && watched_ns >= MIN_WATCHED_NS && !is_chance && !path.is_empty())
            .then_some(ticks)
    }

    fn close(
        &mut self,
        shortest_ns: u64,
        recent: &Recent,
        dictionary: &mut Dictionary,
    ) -> Option<Sample> {
        let stretch = self.stalled_ticks(shortest_ns, recent).map(|ticks| {
            let stacks = Vec::from_iter(ticks.iter().map(|(_, stack)| &**stack));
            let stack =
                common_stack(&stacks, STACK_SHARE, dictionary).unwrap_or(ticks[0].1.clone());
            Stretch { range: time_of(ticks, recent), labels: self.labels.clone(), stack }
        });
        self.ticks.clear();
        let mut stretch = stretch?;
        if let Some(last) = self.last_stall.as_ref().filter(|_| self.goes_on) {
            stretch.range.start = last.end.min(stretch.range.start);
        }
        self.last_stall = Some(stretch.range.clone());
        Some(stretch.into_sample(Stall {
            cause: Cause::Busy,
            usual_ns: self.usual_ns(),
            ..Stall::default()
        }))
    }
}
