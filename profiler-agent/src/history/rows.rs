//! The samples of one kind in one block. They are stored a column at a time, which packs well.

use anyhow::{Context, Result, ensure};
use profiler_model::time::UnixNanos;
use profiler_model::{Coverage, Extent, Kind, Weight};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The step in which the times of CPU samples are stored. Other times are exact.
pub const TICK_NS: u64 = 100_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredCall {
    pub function: u32,
    pub cpu: u32,
    pub on_cpu_ns: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub time: UnixNanos,
    pub call: Option<StoredCall>,
    /// The number of the text that holds its [`super::stalls::StoredStall`].
    pub stall: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub labels: u32,
    pub stack: u32,
    pub weight: Weight,
    /// A total has none.
    pub event: Option<Event>,
}

/// Weights by label set and stack.
#[derive(Default)]
pub struct Sums(FxHashMap<u64, Weight>);

impl Sums {
    /// Just below the point at which the table would double, to some 13 MiB.
    const FULL: usize = 210_000;

    #[inline]
    pub fn add(&mut self, labels: u32, stack: u32, weight: Weight) {
        *self.0.entry(u64::from(stack) << 32 | u64::from(labels)).or_default() += weight;
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= Self::FULL
    }

    /// In the order of their stacks, and leaves this empty.
    pub fn take(&mut self) -> impl Iterator<Item = Row> + use<> {
        let mut sums = Vec::from_iter(self.0.drain());
        sums.sort_unstable_by_key(|(key, _)| *key);
        sums.into_iter().map(|(key, weight)| Row {
            stack: (key >> 32) as u32,
            labels: key as u32,
            weight,
            event: None,
        })
    }
}

/// Weights by the number of a stack or of a label set. They are plain numbers, since a list of zeros
/// then takes memory only where it is touched.
pub struct Weights(Vec<[u64; 2]>);

impl Weights {
    pub fn new(count: usize) -> Self {
        Self(vec![[0; 2]; count])
    }

    #[inline]
    pub fn add(&mut self, number: u32, weight: Weight) -> Result<()> {
        let [count, nanos] =
            self.0.get_mut(number as usize).context("it refers to a missing entry")?;
        (*count, *nanos) = (count.wrapping_add(weight.count), nanos.wrapping_add(weight.nanos));
        Ok(())
    }

    /// Returns the numbers that have any weight, in order.
    pub fn into_list(self) -> impl Iterator<Item = (u32, Weight)> {
        let touched = (0..).zip(self.0).filter(|(_, weight)| *weight != [0; 2]);
        touched.map(|(number, [count, nanos])| (number, Weight { count, nanos }))
    }
}

/// A column of zeros is left empty.
#[derive(Default, Serialize, Deserialize)]
struct Columns {
    labels: Vec<u32>,
    stacks: Vec<u32>,
    /// Each with its lowest bit flipped, so that 1 is stored as 0.
    counts: Vec<u64>,
    /// What the weight has beyond the count times the period.
    nanos: Vec<u64>,
    /// Each from the one before, and the first from the start of the block.
    steps: Vec<i64>,
    calls: Vec<Option<StoredCall>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    #[serde(skip)]
    start_ns: i64,
    tick_ns: i64,
    period_ns: u64,
    events: Columns,
    /// These are sorted, and their label sets and stacks are stored as differences.
    totals: Columns,
    /// By event, as far as the last that has one. They are stored after the rest, and only if there are any.
    #[serde(skip)]
    stalls: Vec<Option<u32>>,
    /// The last event's tick, and the last total's label set and stack.
    #[serde(skip)]
    last: (i64, u32, u32),
}

impl Rows {
    pub fn new(kind: Kind, coverage: &Coverage) -> Self {
        let (tick_ns, period_ns) = if kind.extent() == Extent::Periodic {
            (TICK_NS as i64, coverage.period_ns)
        } else {
            (1, 0)
        };
        let start_ns = coverage.range.as_ref().map_or(0, |range| range.start.0);
        Self { start_ns, tick_ns, period_ns, ..Self::default() }
    }

    pub fn push(&mut self, Row { mut labels, mut stack, weight, event }: Row) {
        let (last_tick, last_labels, last_stack) = &mut self.last;
        let columns = match event {
            Some(Event { time, call, stall }) => {
                let tick = time.0.wrapping_sub(self.start_ns).div_euclid(self.tick_ns);
                self.events.steps.push(tick.wrapping_sub(std::mem::replace(last_tick, tick)));
                if stall.is_some() {
                    self.stalls.resize(self.events.calls.len(), None);
                    self.stalls.push(stall);
                }
                self.events.calls.push(call);
                &mut self.events
            }
            None => {
                stack = stack.wrapping_sub(std::mem::replace(last_stack, stack));
                let before = std::mem::replace(last_labels, labels);
                labels = labels.wrapping_sub(if stack == 0 { before } else { 0 });
                &mut self.totals
            }
        };
        columns.labels.push(labels);
        columns.stacks.push(stack);
        columns.counts.push(weight.count ^ 1);
        columns.nanos.push(weight.nanos.wrapping_sub(weight.count.wrapping_mul(self.period_ns)));
    }

    /// No rows make no bytes.
    pub fn encode(mut self) -> Result<Vec<u8>> {
        fn drop_if_zero<T>(column: &mut Vec<T>, is_zero: fn(&T) -> bool) {
            if column.iter().all(is_zero) {
                column.clear();
            }
        }
        if self.events.stacks.is_empty() && self.totals.stacks.is_empty() {
            return Ok(Vec::new());
        }
        for columns in [&mut self.events, &mut self.totals] {
            drop_if_zero(&mut columns.counts, |count| *count == 0);
            drop_if_zero(&mut columns.nanos, |nanos| *nanos == 0);
            drop_if_zero(&mut columns.calls, Option::is_none);
        }
        if self.stalls.is_empty() {
            return Ok(postcard::to_stdvec(&self)?);
        }
        Ok(postcard::to_stdvec(&(&self, &self.stalls))?)
    }

    pub fn decode(bytes: &[u8], start: UnixNanos) -> Result<Self> {
        let (mut rows, rest): (Self, _) =
            if bytes.is_empty() { Default::default() } else { postcard::take_from_bytes(bytes)? };
        if !rest.is_empty() {
            rows.stalls = postcard::from_bytes(rest)?;
        }
        let (events, totals) = (&rows.events, &rows.totals);
        ensure!(
            [events.labels.len(), events.steps.len(), totals.labels.len()]
                == [events.stacks.len(), events.stacks.len(), totals.stacks.len()],
            "its columns differ in length"
        );
        Ok(Self { start_ns: start.0, ..rows })
    }

    #[inline]
    fn weight(&self, columns: &Columns, index: usize) -> Weight {
        let count = columns.counts.get(index).unwrap_or(&0) ^ 1;
        let beyond = columns.nanos.get(index).unwrap_or(&0);
        Weight { count, nanos: count.wrapping_mul(self.period_ns).wrapping_add(*beyond) }
    }

    pub fn events(&self) -> impl Iterator<Item = Row> {
        let (columns, mut time) = (&self.events, self.start_ns);
        columns.steps.iter().enumerate().map(move |(index, step)| {
            time = time.wrapping_add(step.wrapping_mul(self.tick_ns));
            let event = Event {
                time: UnixNanos(time),
                call: columns.calls.get(index).copied().flatten(),
                stall: self.stalls.get(index).copied().flatten(),
            };
            Row {
                labels: columns.labels[index],
                stack: columns.stacks[index],
                weight: self.weight(columns, index),
                event: Some(event),
            }
        })
    }

    pub fn totals(&self) -> impl Iterator<Item = Row> {
        let (columns, mut labels, mut stack) = (&self.totals, 0u32, 0u32);
        columns.stacks.iter().zip(&columns.labels).enumerate().map(
            move |(index, (further, step))| {
                stack = stack.wrapping_add(*further);
                labels = step.wrapping_add(if *further == 0 { labels } else { 0 });
                Row { labels, stack, weight: self.weight(columns, index), event: None }
            },
        )
    }
}
