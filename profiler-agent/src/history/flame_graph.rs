//! A flame graph with its table, straight from the stored rows. That spares sending each stack to the client.

use std::sync::Arc;

use anyhow::Result;
use profiler_model::views::top::{Question, Ranking};
use profiler_model::views::tree::{Merger, Shape};
use profiler_model::{Block, Filter, Selection, Text};
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::convert::{Exporter, as_rows};
use super::database::Needed;
use super::dictionary::FileDictionary;
use super::loaded::Loaded;
use super::plan::Step;
use super::rows::{Row, Sums};
use super::scan::Scan;
use super::tallies::{Tallies, TreeWalk};
use super::traits::Tree;

/// These bound the agent's memory. A larger graph is left to the client.
const MAX_FRAMES: usize = 4 << 20;
const MAX_NODES: usize = 200_000;

pub struct FlameGraph<'a> {
    selection: &'a Selection,
    question: Question,
    filter: Filter<'a>,
    shape: Shape,
    merger: Merger,
    tallies: Tallies,
    table: Ranking,
    /// The rows of the file in hand. One label set stands for all that start their stacks alike.
    sums: Sums,
    stand_ins: FxHashMap<u32, u32>,
    by_roots: FxHashMap<Vec<Text>, u32>,
}

impl<'a> FlameGraph<'a> {
    /// The question's rows must be of frames.
    pub fn new(selection: &'a Selection, question: Question, shape: Shape) -> Result<Self> {
        let (tallies, table, sums, stand_ins, by_roots) = Default::default();
        let (filter, merger) = (selection.compile()?, Merger::new(shape));
        Ok(Self {
            selection,
            question,
            filter,
            shape,
            merger,
            tallies,
            table,
            sums,
            stand_ins,
            by_roots,
        })
    }

    /// Once it is, nothing more is read.
    fn is_too_large(&self) -> bool {
        self.sums.is_full() || self.merger.frames() > MAX_FRAMES
    }

    pub fn read_file(&mut self, step: &Step, loaded: &Loaded) -> Result<()> {
        if self.is_too_large() {
            return Ok(());
        }
        let blocks = Blocks::open(step, self.selection)?;
        let (mut scan, dictionary) =
            Scan::open(blocks, loaded, self.selection, &mut self.filter, Needed::Both)?;
        let mut tree = self.begin(&dictionary);
        while !self.is_too_large()
            && let Some(block) = scan.next_block(&self.filter)?
        {
            self.table.coverage.add(&block.coverage);
            self.add(block.rows(), &mut tree.exporter)?;
        }
        self.merge(tree)
    }

    /// Call it after the files. `None` if the graph is too large.
    pub fn finish(mut self, blocks: &[Arc<Block>]) -> Result<Option<Ranking>> {
        let (dictionary, rows) = as_rows(blocks, &mut self.filter, &mut self.table.coverage);
        let mut tree = self.begin(&dictionary);
        self.add(rows.into_iter(), &mut tree.exporter)?;
        self.merge(tree)?;
        if self.is_too_large() {
            return Ok(None);
        }
        let names = self.tallies.names();
        let nodes = Vec::from_iter(self.merger.into_nodes(&names).take(MAX_NODES + 1));
        let table = Ranking { rows: self.tallies.into_rows(), nodes, ..self.table };
        let Question { order, most, .. } = self.question;
        Ok((table.nodes.len() <= MAX_NODES).then(|| table.ranked_both_ways(order, most)))
    }

    fn begin<'d>(&mut self, dictionary: &'d FileDictionary) -> Tree<'d> {
        self.stand_ins.clear();
        self.by_roots.clear();
        Tree::new(dictionary, self.selection, self.question.presentation.frames)
    }

    fn add(&mut self, rows: impl Iterator<Item = Row>, exporter: &mut Exporter) -> Result<()> {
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

    /// Takes in the stacks of the rows that were added.
    fn merge(&mut self, tree: Tree) -> Result<()> {
        if self.is_too_large() {
            return Ok(());
        }
        let (mut walk, mut path) =
            (TreeWalk::new(tree, self.question, &mut self.tallies), Vec::new());
        for row in self.sums.take() {
            let traits = walk.tree.traits(row.stack, &self.filter)?;
            if self.merger.frames() <= MAX_FRAMES && traits.count(row.weight, &mut self.table) {
                walk.add_path(row.stack, row.weight, traits.has_source(), &mut path)?;
                let (labels, ns) =
                    (walk.tree.exporter.labels(row.labels)?, row.weight.nanos as f64);
                self.merger.add(&labels, traits.is_incomplete(), path.iter().copied(), [ns, 0.0]);
            }
        }
        Ok(())
    }
}
