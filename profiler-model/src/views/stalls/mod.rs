//! The table of stalls, in which threads that were held up together are one row.

mod explain;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::site::purpose;
use crate::time::UnixNanos;
use crate::{Cause, Coverage, Detail, Interned, Kind, Labels, Selection, Source, Stack, Stall};

/// The range of a query that names no start.
pub const DEFAULT_RANGE_NS: u64 = 600_000_000_000;
const MAX_PARTS: usize = 200_000;

/// Two parts with no more than this between them are one stall. A lack of CPU time is seen in pieces.
pub fn max_gap_ns(cause: Cause) -> u64 {
    if cause.is_wait() || cause == Cause::Busy { 20_000_000 } else { 500_000_000 }
}

/// One thread's part in a stall.
#[derive(Clone)]
pub struct Part {
    pub range: Range<UnixNanos>,
    pub labels: Interned<Labels>,
    pub stack: Interned<Stack>,
    pub stall: Arc<Stall>,
}

impl Part {
    fn length(&self) -> u64 {
        self.range.end.since(self.range.start)
    }

    fn culprit_tid(&self) -> Option<u32> {
        self.stall.culprit.as_ref().map(|culprit| culprit.labels.tid)
    }
}

pub struct Row {
    pub range: Range<UnixNanos>,
    /// In the order in which they began.
    pub parts: Vec<Part>,
    /// The part that stands for them all.
    pub lead: Part,
}

impl Row {
    pub fn length(&self) -> u64 {
        self.range.end.since(self.range.start)
    }

    pub fn cause(&self) -> Cause {
        self.lead.stall.cause
    }

    pub fn tids(&self) -> BTreeSet<u32> {
        self.parts.iter().map(|part| part.labels.tid).collect()
    }

    pub fn pids(&self) -> BTreeSet<u32> {
        self.parts.iter().map(|part| part.labels.pid).collect()
    }

    fn admits(&self, part: &Part) -> bool {
        let (first, cause) = (&self.lead, self.cause());
        let culprits = first.culprit_tid().zip(part.culprit_tid()).filter(|_| cause.is_wait());
        let shares_a_resource =
            matches!(cause, Cause::Throttled | Cause::Starved | Cause::Disk | Cause::Lock)
                && first.labels.cgroup == part.labels.cgroup;
        // A row has one culprit, which must not pass to a thread that waited for something else.
        let place_matters =
            matches!(cause, Cause::Busy | Cause::Lock | Cause::Network | Cause::Pipe);
        match culprits {
            Some((one, other)) => one == other,
            None => {
                (first.labels.pid == part.labels.pid || shares_a_resource)
                    && (!place_matters || purpose(&first.stack) == purpose(&part.stack))
            }
        }
    }

    fn push(&mut self, part: Part) {
        self.range.end = self.range.end.max(part.range.end);
        if self.lead.culprit_tid().is_none() && part.culprit_tid().is_some() {
            self.lead = part.clone();
        }
        self.parts.push(part);
    }

    /// The lead becomes the longest part with the culprit, and then the function, that has the most time.
    fn choose_lead(&mut self) {
        let with_culprit =
            |part: &&Part| part.stall.culprit.is_some() == self.lead.stall.culprit.is_some();
        let parts = Vec::from_iter(self.parts.iter().filter(with_culprit));
        let parts =
            heaviest(parts, |part| part.stall.culprit.as_ref().map(|party| party.labels.pid));
        let parts = heaviest(parts, |part| purpose(&part.stack));
        self.lead =
            parts.into_iter().max_by_key(|part| part.length()).unwrap_or(&self.lead).clone();
    }
}

/// Keeps the parts with the key that has the most time.
fn heaviest<'a, K: Ord + Hash>(parts: Vec<&'a Part>, key: impl Fn(&'a Part) -> K) -> Vec<&'a Part> {
    let mut groups = BTreeMap::<K, Vec<&Part>>::new();
    parts.into_iter().for_each(|part| groups.entry(key(part)).or_default().push(part));
    groups
        .into_values()
        .max_by_key(|parts| parts.iter().map(|part| part.length()).sum::<u64>())
        .unwrap_or_default()
}

#[derive(Default)]
pub struct Stalls {
    /// The worst comes first, by the time that its threads lost together.
    pub rows: Vec<Row>,
    pub coverage: Coverage,
    /// By pid, the process's name and how many of its unusual waits were not examined.
    pub dropped: BTreeMap<u32, (String, u64)>,
}

impl Stalls {
    /// The selection's kind is not used.
    pub fn read(source: &dyn Source, selection: &Selection, shortest_ns: u64) -> Result<Self> {
        Self::read_with(Detail::Times, source, selection, shortest_ns)
    }

    /// With [`Detail::Timeline`] a long range is read sooner, and its stacks have no lines.
    pub fn read_with(
        detail: Detail,
        source: &dyn Source,
        selection: &Selection,
        shortest_ns: u64,
    ) -> Result<Self> {
        let (mut stalls, mut parts) = (Self::default(), Vec::new());
        let selection = Selection { kind: Kind::Stall, ..selection.clone() };
        source.read(&selection, detail, &mut |block| {
            stalls.coverage.add(&block.coverage);
            for sample in block.samples {
                let Some((range, stall)) = sample.interval().zip(sample.stall) else { continue };
                if stall.dropped_waits > 0 {
                    let (name, count) = stalls.dropped.entry(sample.labels.pid).or_default();
                    (*name, *count) = (
                        sample.labels.process_name().into(),
                        count.saturating_add(stall.dropped_waits),
                    );
                } else {
                    parts.push(Part { range, labels: sample.labels, stack: sample.stack, stall });
                }
            }
            ensure!(
                parts.len() <= MAX_PARTS,
                "threads stalled over {MAX_PARTS} times in this range; narrow it"
            );
            Ok(())
        })?;
        let mut rows = grouped(without_superseded(parts));
        rows.retain(|row| row.length() >= shortest_ns);
        stalls.rows = without_echoes(rows);
        stalls.rows.sort_by_cached_key(|row| {
            (
                Reverse(row.parts.iter().fold(0u64, |sum, part| sum.saturating_add(part.length()))),
                row.range.start,
            )
        });
        Ok(stalls)
    }

    /// How many waits and other records were lost or dropped, and so may hide a stall.
    pub fn lost(&self) -> u64 {
        self.dropped
            .values()
            .fold(self.coverage.total_lost(), |sum, (_, count)| sum.saturating_add(*count))
    }
}

/// A wait that timed out and was retried comes again, with its whole length.
fn without_superseded(mut parts: Vec<Part>) -> Vec<Part> {
    let thread = |part: &Part| (part.labels.pid, part.labels.tid, part.stall.cause as u8);
    parts.sort_by_key(|part| (thread(part), Reverse(part.range.end)));
    parts.dedup_by(|earlier, later| {
        thread(earlier) == thread(later) && later.range.start <= earlier.range.start
    });
    parts
}

fn grouped(mut parts: Vec<Part>) -> Vec<Row> {
    /// A part is compared with so many of the latest rows of its process and cause.
    const MAX_OPEN: usize = 64;
    parts.sort_by_key(|part| part.range.start);
    let (mut rows, mut open) = (Vec::<Row>::new(), HashMap::<_, Vec<usize>>::new());
    for part in parts {
        let cause = part.stall.cause;
        let open = open.entry((part.labels.process_name().to_string(), cause)).or_default();
        open.drain(..open.len().saturating_sub(MAX_OPEN));
        open.retain(|row| part.range.start.since(rows[*row].range.end) <= max_gap_ns(cause));
        match open.iter().find(|row| rows[**row].admits(&part)) {
            Some(row) => rows[*row].push(part),
            None => {
                open.push(rows.len());
                rows.push(Row { range: part.range.clone(), lead: part.clone(), parts: vec![part] });
            }
        }
    }
    rows.iter_mut().for_each(Row::choose_lead);
    rows
}

/// Where a thread's own stall made others wait, one row tells both. For a lock that is the row of the
/// waiters, which says what the holder did. Otherwise it is the culprit's own.
fn without_echoes(rows: Vec<Row>) -> Vec<Row> {
    let mut by_thread = HashMap::<u32, BTreeMap<UnixNanos, usize>>::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.tids().len() == 1) {
        by_thread.entry(row.lead.labels.tid).or_default().insert(row.range.start, index);
    }
    let mut is_echo = vec![false; rows.len()];
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.cause().is_wait()) {
        let own_rows = row.lead.culprit_tid().and_then(|tid| by_thread.get(&tid));
        let Some((_, own)) = own_rows.and_then(|own| own.range(..row.range.end).next_back()) else {
            continue;
        };
        let (a, b) = (&row.range, &rows[*own].range);
        let shared = a.end.min(b.end).since(a.start.max(b.start));
        if *own != index && shared >= row.length().max(rows[*own].length()) / 2 {
            is_echo[if row.cause() == Cause::Lock { *own } else { index }] = true;
        }
    }
    rows.into_iter().zip(is_echo).filter(|(_, is_echo)| !is_echo).map(|(row, _)| row).collect()
}
