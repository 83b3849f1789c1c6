//! A flame graph, straight from the stored rows. That spares sending each stack to the client.

use anyhow::Result;
use profiler_model::views::tree::{Merger, Node, Shape};
use profiler_model::{Filter, Text};
use rustc_hash::FxHashMap;

use super::convert::Exporter;
use super::rows::{Row, Sums};
use super::tallies::{Tallies, TreeWalk};

/// These bound the agent's memory. A larger graph is left to the client.
const MAX_FRAMES: usize = 4 << 20;
const MAX_NODES: usize = 200_000;

pub struct FlameGraph {
    shape: Shape,
    merger: Merger,
    /// The rows of the file in hand. One label set stands for all that start their stacks alike.
    sums: Sums,
    stand_ins: FxHashMap<u32, u32>,
    by_roots: FxHashMap<Vec<Text>, u32>,
}

impl FlameGraph {
    pub fn new(shape: Shape) -> Self {
        let (sums, stand_ins, by_roots) = Default::default();
        Self { shape, merger: Merger::new(shape), sums, stand_ins, by_roots }
    }

    /// If so, it lacks some stacks, and must be dropped.
    pub fn is_too_large(&self) -> bool {
        self.sums.is_full() || self.merger.frames() > MAX_FRAMES
    }

    pub fn add(&mut self, rows: impl Iterator<Item = Row>, exporter: &mut Exporter) -> Result<()> {
        for row in rows {
            let labels = match self.stand_ins.get(&row.labels) {
                Some(known) => *known,
                None => self.choose_stand_in(row.labels, exporter)?,
            };
            self.sums.add(labels, row.stack, row.weight);
        }
        Ok(())
    }

    fn choose_stand_in(&mut self, labels: u32, exporter: &mut Exporter) -> Result<u32> {
        let roots = exporter.labels(labels)?.roots(self.shape.by_thread).map(Text::from).collect();
        let first = *self.by_roots.entry(roots).or_insert(labels);
        self.stand_ins.insert(labels, first);
        Ok(first)
    }

    /// Takes in the stacks of the rows that were added, with the names that the table gives their frames.
    pub fn end_file(&mut self, walk: &mut TreeWalk, filter: &Filter) -> Result<()> {
        let mut path = Vec::new();
        for row in self.sums.take() {
            let traits = walk.tree.traits(row.stack, filter)?;
            if traits.is_selected() && !self.is_too_large() {
                walk.path(row.stack, traits.has_source(), &mut path)?;
                let (labels, ns) =
                    (walk.tree.exporter.labels(row.labels)?, row.weight.nanos as f64);
                self.merger.add(&labels, traits.is_incomplete(), path.iter().copied(), [ns, 0.0]);
            }
        }
        self.stand_ins.clear();
        self.by_roots.clear();
        Ok(())
    }

    /// `None` if there are too many.
    pub fn into_nodes(self, tallies: &Tallies) -> Option<Vec<Node>> {
        let names = tallies.names();
        let nodes = Vec::from_iter(self.merger.into_nodes(&names).take(MAX_NODES + 1));
        (nodes.len() <= MAX_NODES).then_some(nodes)
    }
}
