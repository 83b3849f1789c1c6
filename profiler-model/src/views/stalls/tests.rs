use super::*;
use crate::examples::block;
use crate::{Block, Party, Sample, Sink, Weight};

struct Fixed(Vec<Sample>);

impl Source for Fixed {
    fn read(&self, _: &Selection, _: Detail, sink: Sink) -> Result<()> {
        sink(Block { samples: self.0.clone(), coverage: Coverage::default() })
    }
}

/// A thread's process is its id divided by 10.
fn labels(tid: u32) -> Interned<Labels> {
    let comm = format!("t{tid}").into();
    Interned::alone(Labels { pid: tid / 10, tid, comm, process: "svc".into(), ..Labels::default() })
}

fn stall(tid: u32, millis: Range<i64>, cause: Cause, culprit: Option<u32>) -> Sample {
    let example = block(&[("svc", &["main", "get"], 1)]).samples.remove(0);
    let culprit =
        culprit.map(|tid| Party { labels: labels(tid), stack: Some(example.stack.clone()) });
    Sample {
        time: Some(UnixNanos(millis.end * 1_000_000)),
        weight: Weight { count: 1, nanos: millis.count() as u64 * 1_000_000 },
        kind: Kind::Stall,
        labels: labels(tid),
        stall: Some(Stall { cause, culprit, ..Stall::default() }.into()),
        ..example
    }
}

fn rows(samples: impl Into<Vec<Sample>>) -> Vec<(Vec<u32>, u64, String)> {
    let stalls = Stalls::read(&Fixed(samples.into()), &Selection::default(), 0).unwrap();
    stalls
        .rows
        .iter()
        .map(|row| (Vec::from_iter(row.tids()), row.length() / 1_000_000, row.why()))
        .collect()
}

#[test]
fn waiters_behind_one_holder_are_one_row_across_processes_and_the_worst_row_is_first() {
    let found = rows([
        stall(30, 0..700, Cause::Lock, Some(18)),
        stall(10, 0..600, Cause::Lock, Some(19)),
        stall(20, 200..601, Cause::Lock, Some(19)),
        stall(10, 5000..5200, Cause::Lock, Some(19)),
    ]);
    let found = Vec::from_iter(found.into_iter().map(|(tids, length, _)| (tids, length)));
    assert_eq!(found, [(vec![10, 20], 601), (vec![30], 700), (vec![10], 200)]);
}

#[test]
fn a_wait_that_was_retried_counts_once_and_has_its_holder() {
    let found =
        rows([stall(10, 0..1000, Cause::Lock, None), stall(10, 0..1500, Cause::Lock, Some(19))]);
    assert_eq!(found, [(vec![10], 1500, "lock: held up by t19 in get".into())]);
}

#[test]
fn a_holder_has_no_row_of_its_own_and_neither_has_the_client_of_a_busy_server() {
    let busy = stall(19, 0..600, Cause::Busy, None);
    assert_eq!(rows([busy.clone(), stall(10, 10..600, Cause::Lock, Some(19))])[..].len(), 1);
    let found = rows([busy, stall(50, 0..610, Cause::Network, Some(19))]);
    assert_eq!(found, [(vec![19], 600, "busy: it ran with no pause".into())]);
}

#[test]
fn an_unseen_waker_is_said_to_be_unknown() {
    assert_eq!(rows([stall(10, 0..600, Cause::Lock, None)])[0].2, "lock: the waker is unknown");
}

#[test]
fn a_thread_that_waited_elsewhere_does_not_get_the_holder_of_another_lock() {
    let stack = block(&[("svc", &["main", "put"], 1)]).samples.remove(0).stack;
    let elsewhere = Sample { stack, ..stall(11, 0..300, Cause::Lock, None) };
    let found = rows([stall(10, 0..600, Cause::Lock, Some(19)), elsewhere]);
    assert_eq!(found[1], (vec![11], 300, "lock: the waker is unknown".into()));
}

#[test]
fn a_stall_is_not_hidden_behind_one_that_is_too_short_to_be_listed() {
    let samples =
        vec![stall(19, 0..600, Cause::Busy, None), stall(10, 200..600, Cause::Lock, Some(19))];
    let stalls = Stalls::read(&Fixed(samples), &Selection::default(), 500_000_000).unwrap();
    assert_eq!(Vec::from_iter(stalls.rows.iter().map(Row::cause)), [Cause::Busy]);
}
