//! Samples, and the blocks in which they travel.

use std::ops::Range;
use std::sync::Arc;

use crate::time::UnixNanos;
use crate::{Coverage, Frame, Interned, Kind, Stack, Stall, Text, Weight};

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

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub samples: Vec<Sample>,
    pub coverage: Coverage,
}
