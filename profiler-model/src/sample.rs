//! Samples, and the blocks in which they travel.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::time::{UnixNanos, format_duration};
use crate::{Frame, Interned, Kind, Stack, Stall, Text, Weight};

/// Whose sample it is. What is unknown is 0 or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    pub pid: u32,
    pub tid: u32,
    /// The thread's name.
    pub comm: Text,
    /// The name of the process's first thread.
    pub process: Text,
    pub cgroup: Text,
    pub unit: Text,
    pub container_id: Text,
    pub pod_uid: Text,
    /// The process's command line, if that is collected.
    pub title: Text,
    /// The names that Kubernetes gives them.
    pub pod: Text,
    pub namespace: Text,
    pub container: Text,
}

impl Labels {
    pub fn process_name(&self) -> &str {
        if self.process.is_empty() { &self.comm } else { &self.process }
    }

    /// As in `shop/checkout-7d9f`. It is empty outside a pod.
    pub fn qualified_pod(&self) -> String {
        if self.pod.is_empty() { String::new() } else { format!("{}/{}", self.namespace, self.pod) }
    }

    /// Tells a person which process this is.
    pub fn describe_process(&self) -> String {
        format!(
            "{} ({})",
            if self.title.is_empty() { self.process_name() } else { &self.title },
            self.pid
        )
    }

    /// What a flame graph has below its stacks, from the root on.
    pub fn roots(&self, by_thread: bool) -> impl Iterator<Item = &str> {
        let names = [self.process_name(), if by_thread { &self.comm } else { "" }];
        names.into_iter().filter(|name| !name.is_empty())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub function: Text,
    /// On which it returned.
    pub cpu: u32,
    pub on_cpu_ns: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// A total has none.
    pub time: Option<UnixNanos>,
    pub kind: Kind,
    pub labels: Interned<Labels>,
    pub stack: Interned<Stack>,
    pub weight: Weight,
    /// Of a single call.
    pub call: Option<Arc<Call>>,
    /// Of a single stall.
    pub stall: Option<Arc<Stall>>,
    /// The last that the CPU took, the latest first.
    pub branches: Option<Arc<Vec<Branch>>>,
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub from: Interned<Frame>,
    pub to: Interned<Frame>,
    pub mispredicted: bool,
    /// Since the branch before. 0 when unknown.
    pub cycles: u32,
}

impl Sample {
    /// Of CPU time, with no time of its own.
    pub fn new(labels: Interned<Labels>, stack: Interned<Stack>, weight: Weight) -> Self {
        Self {
            time: None,
            kind: Kind::Cpu,
            labels,
            stack,
            weight,
            call: None,
            stall: None,
            branches: None,
        }
    }

    /// For a kind whose samples are intervals. A total has none.
    pub fn interval(&self) -> Option<Range<UnixNanos>> {
        self.time.map(|end| end.minus(self.weight.length())..end)
    }

    pub fn branches(&self) -> &[Branch] {
        self.branches.as_deref().map_or(&[], Vec::as_slice)
    }

    /// A total has no time, and so is inside any range.
    pub fn within(&self, range: &Range<UnixNanos>) -> Option<Self> {
        let Some(time) = self.time else { return Some(self.clone()) };
        let (time, weight) = self.kind.part_within(time, self.weight, range)?;
        Some(Self { time: Some(time), weight, ..self.clone() })
    }
}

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
        self.range = match (self.range.take(), other.range.clone()) {
            (Some(a), Some(b)) => Some(a.start.min(b.start)..a.end.max(b.end)),
            (a, b) => a.or(b),
        };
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

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub samples: Vec<Sample>,
    pub coverage: Coverage,
}
