//! Tells why a thread that wanted a CPU mostly had none.

use std::collections::HashMap;
use std::hash::Hash;

use profiler_common::record::Delay;
use profiler_model::views::stalls::max_gap_ns;
use profiler_model::{Cause, Dictionary, Party, Sample, Stall};

use super::Stretch;
use super::common_stack::common_stack;
use super::recent::{Pause, Recent, Tick};

/// A thread is starved if it waits for a CPU for so many times as long as it runs.
const DELAY_PER_RUN: u64 = 2;
/// That is unusual for it if the ratio is so many times that of its earlier life.
const WORSE_THAN_BEFORE: f64 = 4.0;
const CULPRIT_STACK_SHARE: f64 = 0.75;

pub fn examine(
    stretch: Stretch,
    delay: Delay,
    cpu: u16,
    recent: &mut Recent,
    dictionary: &mut Dictionary,
) -> Option<Sample> {
    let stall = if 2 * delay.throttled_ns >= delay.delayed_ns {
        Stall { cause: Cause::Throttled, ..Stall::default() }
    } else {
        starvation(&stretch, delay, cpu, recent, dictionary)?
    };
    let (cause, sample) = (stall.cause, stretch.clone().into_sample(stall.clone()));
    recent.add_pause(Pause { stretch, cause, futex: 0, stall: Some(stall) });
    Some(sample)
}

fn starvation(
    stretch: &Stretch,
    delay: Delay,
    cpu: u16,
    recent: &Recent,
    dictionary: &mut Dictionary,
) -> Option<Stall> {
    if delay.delayed_ns < DELAY_PER_RUN * delay.ran_ns {
        return None;
    }
    let rivals = recent
        .ticks(&stretch.range)
        .filter(|tick| tick.cpu == cpu && tick.labels.tid != stretch.labels.tid);
    let program = most(rivals.collect(), |tick| tick.labels.process_name());
    // If what was sampled fills little of the delay, the rest is out of scope or on another CPU.
    let is_known = 3 * program.len() as u64 * recent.period_ns >= delay.delayed_ns;
    let thread = most(if is_known { program } else { Vec::new() }, |tick| tick.labels.tid);

    let ratio = |delayed: u64, ran: u64| delayed as f64 / ran.max(1) as f64;
    let is_unusual = ratio(delay.delayed_ns, delay.ran_ns)
        >= WORSE_THAN_BEFORE * ratio(delay.earlier_delayed_ns, delay.earlier_ran_ns);
    let goes_on =
        recent.pauses_since(stretch.range.start.minus(max_gap_ns(Cause::Starved))).any(|pause| {
            pause.cause == Cause::Starved && pause.stretch.labels.tid == stretch.labels.tid
        });
    // A program that always has more threads than CPUs, as a build does, is working as it should.
    let has_other_rival = thread
        .first()
        .is_none_or(|tick| tick.labels.process_name() != stretch.labels.process_name());
    if !(is_unusual || goes_on || has_other_rival) {
        return None;
    }
    let stacks = Vec::from_iter(thread.iter().map(|tick| &*tick.stack));
    let culprit = thread.first().map(|tick| {
        let stack =
            common_stack(&stacks, CULPRIT_STACK_SHARE, dictionary).unwrap_or(tick.stack.clone());
        Party { labels: tick.labels.clone(), stack: Some(stack) }
    });
    Some(Stall { cause: Cause::Starved, culprit, ..Stall::default() })
}

/// Keeps the ticks with the commonest key.
fn most<'a, K: Hash + Eq>(ticks: Vec<&'a Tick>, key: impl Fn(&'a Tick) -> K) -> Vec<&'a Tick> {
    let mut groups = HashMap::<K, Vec<&Tick>>::new();
    ticks.into_iter().for_each(|tick| groups.entry(key(tick)).or_default().push(tick));
    groups.into_values().max_by_key(|ticks| (ticks.len(), ticks[0].time)).unwrap_or_default()
}
