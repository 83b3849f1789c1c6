//! What a block of samples stands for: its time, its unit and its losses.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::time::{UnixNanos, format_duration, hull};
use crate::{Kind, Text, Weight};

/// The time for which there is data, and what was lost in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// `None` when nothing is covered, or the data has no times.
    pub range: Option<Range<UnixNanos>>,
    /// Less than the range's length when it has gaps.
    pub covered_ns: u64,
    /// The time between two CPU samples on one CPU.
    pub period_ns: u64,
    /// How finely time is told apart, at the coarsest. 0 is exact.
    pub resolution_ns: u64,
    /// What the weights count in place of nanoseconds, as in `cycles`. Only a file has such.
    pub event: Text,
    /// Whether it is of a command that ran to its end. The work is then fixed, and the time is not.
    pub is_whole_run: bool,
    /// By reason.
    pub lost: BTreeMap<String, u64>,
}

impl Coverage {
    /// The event of a file whose samples have no weights.
    pub const SAMPLES: &str = "samples";

    /// The event of a recording of memory. Its period is the bytes between two samples.
    pub const BYTES: &str = "bytes";

    pub fn counts_bytes(&self) -> bool {
        &*self.event == Self::BYTES
    }

    /// `None` when the weights are time.
    pub fn event_name(&self) -> Option<&str> {
        Some(&*self.event).filter(|event| !event.is_empty())
    }

    /// A weight, in the unit that suits.
    pub fn amount(&self, weight: u64) -> String {
        match &*self.event {
            "" => format_duration(weight),
            Self::BYTES => bytesize::ByteSize(weight).to_string(),
            _ => weight.to_string(),
        }
    }

    /// As in "100 samples, 1.01 s of CPU time".
    pub fn describe(&self, kind: Kind, sum: Weight) -> String {
        match &*self.event {
            "" | Self::BYTES => format!(
                "{} {}, {} of {}",
                sum.count,
                kind.things(),
                self.amount(sum.nanos),
                kind.quantity()
            ),
            Self::SAMPLES => format!("{} samples", sum.count),
            event => {
                format!("{} samples, {} {}", sum.count, sum.nanos, crate::text::printable(event))
            }
        }
    }

    pub fn of(range: Range<UnixNanos>, period_ns: u64) -> Self {
        let covered_ns = range.end.since(range.start);
        Self { range: Some(range), covered_ns, period_ns, ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.range = hull(self.range.take().into_iter().chain(other.range.clone()));
        self.covered_ns = self.covered_ns.saturating_add(other.covered_ns);
        self.resolution_ns = self.resolution_ns.max(other.resolution_ns);
        self.is_whole_run |= other.is_whole_run;
        if !other.event.is_empty() {
            self.event = other.event.clone();
        }
        if other.period_ns != 0 {
            self.period_ns = other.period_ns;
        }
        for (reason, count) in &other.lost {
            let total = self.lost.entry(reason.clone()).or_default();
            *total = total.saturating_add(*count);
        }
    }

    /// Whether it is of totals, whose samples have lost their times.
    pub fn is_coarse(&self) -> bool {
        self.resolution_ns >= 1_000_000_000
    }

    /// For a further block of the same time, which must not count twice.
    pub fn without_amounts(&self) -> Self {
        Self { covered_ns: 0, lost: BTreeMap::new(), ..self.clone() }
    }

    /// The part inside `wanted`, if any. Losses and totals have no time of their own, so they all stay.
    pub fn within(&self, wanted: &Range<UnixNanos>) -> Option<Self> {
        let Some(range) = &self.range else { return Some(self.clone()) };
        let part = range.start.max(wanted.start)..range.end.min(wanted.end);
        if self.is_coarse() {
            return (!part.is_empty()).then(|| self.clone());
        }
        let covered_ns = self.covered_ns.min(part.end.since(part.start));
        (!part.is_empty()).then(|| Self { range: Some(part), covered_ns, ..self.clone() })
    }

    pub fn total_lost(&self) -> u64 {
        self.lost.values().fold(0, |total, count| total.saturating_add(*count))
    }
}
