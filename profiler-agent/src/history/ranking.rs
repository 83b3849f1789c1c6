//! The table of `top`, straight from the stored rows.
//!
//! It gives what the model's view gives. That one visits each frame of each stack, and this one
//! each node of the tree of callers once, which on a busy host is several times quicker.

use std::sync::Arc;

use anyhow::Result;
use profiler_model::views::site::site;
use profiler_model::views::top::{Grouping, Question, Ranking};
use profiler_model::views::tree::Shape;
use profiler_model::{Block, Detail, Filter, Selection, Weight};

use super::convert::{Exporter, Importer};
use super::database::Needed;
use super::dictionary::{FileDictionary, ROOTS};
use super::flame_graph::FlameGraph;
use super::loaded::Loaded;
use super::plan::Step;
use super::rows::{Row, Weights};
use super::scan::Scan;
use super::tallies::{Tallies, TreeWalk};
use super::traits::{Traits, Tree};

pub struct Ranker<'a> {
    selection: &'a Selection,
    question: Question,
    filter: Filter<'a>,
    tallies: Tallies,
    table: Ranking,
    graph: Option<FlameGraph>,
}

impl<'a> Ranker<'a> {
    pub fn new(selection: &'a Selection, question: Question, graph: Option<Shape>) -> Result<Self> {
        let has_frames =
            matches!(question.grouping, Grouping::Function | Grouping::Line | Grouping::File);
        Ok(Self {
            graph: graph.filter(|_| has_frames).map(FlameGraph::new),
            selection,
            question,
            filter: selection.compile()?,
            tallies: Tallies::default(),
            table: Ranking::default(),
        })
    }

    fn is_by_labels(&self) -> bool {
        self.question.grouping.needs() == Detail::Labels
    }

    pub fn read_file(&mut self, step: &Step, loaded: &Loaded) -> Result<()> {
        let needed = match self.graph {
            Some(_) => Needed::Both,
            None if self.is_by_labels() => Needed::Labels,
            None => Needed::Stacks,
        };
        let (mut scan, dictionary) =
            Scan::open(step, loaded, self.selection, &mut self.filter, needed)?;
        let (mut tree, mut weights) = self.begin(&dictionary);
        while let Some(block) = scan.next_block(&self.filter)? {
            self.table.coverage.add(&block.coverage);
            self.add(block.rows(), &mut tree, &mut weights)?;
            self.extend_graph(|graph| graph.add(block.rows(), &mut tree.exporter))?;
        }
        self.tally(tree, weights)
    }

    /// After the files.
    pub fn finish(mut self, recent: &[Arc<Block>]) -> Result<Ranking> {
        let (mut importer, mut dictionary, mut rows) =
            (Importer::default(), FileDictionary::default(), Vec::new());
        for block in recent.iter().filter_map(|block| self.filter.apply(block)) {
            self.table.coverage.add(&block.coverage);
            rows.extend(block.samples.iter().map(|sample| importer.row(sample, &mut dictionary)));
        }
        let (mut tree, mut weights) = self.begin(&dictionary);
        self.add(rows.iter().copied(), &mut tree, &mut weights)?;
        self.extend_graph(|graph| graph.add(rows.into_iter(), &mut tree.exporter))?;
        self.tally(tree, weights)?;
        let nodes =
            self.graph.and_then(|graph| graph.into_nodes(&self.tallies)).unwrap_or_default();
        Ok(Ranking { rows: self.tallies.into_rows(), nodes, ..self.table }
            .ranked(self.question.order, self.question.most))
    }

    fn extend_graph(&mut self, extend: impl FnOnce(&mut FlameGraph) -> Result<()>) -> Result<()> {
        self.graph.as_mut().map(extend).transpose()?;
        self.graph.take_if(|graph| graph.is_too_large());
        Ok(())
    }

    fn begin<'d>(&self, dictionary: &'d FileDictionary) -> (Tree<'d>, Weights) {
        let [_, _, labels, stacks] = dictionary.counts();
        let frames = Some(self.question.presentation.frames).filter(|_| !self.is_by_labels());
        let count = if self.is_by_labels() { labels } else { ROOTS as usize + stacks };
        (Tree::new(dictionary, self.selection, frames.unwrap_or_default()), Weights::new(count))
    }

    fn add(
        &mut self,
        mut rows: impl Iterator<Item = Row>,
        tree: &mut Tree,
        weights: &mut Weights,
    ) -> Result<()> {
        if !self.is_by_labels() {
            return rows.try_for_each(|row| weights.add(row.stack, row.weight));
        }
        rows.try_for_each(|row| {
            let traits = tree.traits(row.stack, &self.filter)?;
            if self.counts(traits, row.weight) {
                weights.add(row.labels, row.weight)
            } else {
                Ok(())
            }
        })
    }

    /// Adds a stack to the sums, unless the selection leaves it out.
    #[inline]
    fn counts(&mut self, traits: Traits, weight: Weight) -> bool {
        if traits.is_selected() {
            self.table.sum += weight;
            self.table.incomplete += if traits.is_incomplete() { weight.count } else { 0 };
        }
        traits.is_selected()
    }

    fn tally(&mut self, mut tree: Tree, weights: Weights) -> Result<()> {
        let (grouping, mut by_source) = (self.question.grouping, [Vec::new(), Vec::new()]);
        for (number, weight) in weights.into_list() {
            if self.is_by_labels() {
                let name = grouping.of_labels(&*tree.exporter.labels(number)?).unwrap_or_default();
                self.tallies.add_leaf(name, weight);
                continue;
            }
            let traits = tree.traits(number, &self.filter)?;
            if self.counts(traits, weight) {
                by_source[usize::from(traits.has_source())].push((number, weight));
            }
        }
        if grouping == Grouping::Site {
            return self.tally_sites(by_source.concat(), &mut tree.exporter);
        }
        let mut walk = TreeWalk::new(tree, self.question, &mut self.tallies);
        for (has_source, stacks) in [false, true].into_iter().zip(by_source) {
            walk.add(stacks, has_source)?;
        }
        self.graph.as_mut().map(|graph| graph.end_file(&mut walk, &self.filter)).transpose()?;
        self.graph.take_if(|graph| graph.is_too_large());
        Ok(())
    }

    fn tally_sites(&mut self, stacks: Vec<(u32, Weight)>, exporter: &mut Exporter) -> Result<()> {
        for (number, weight) in stacks {
            self.tallies.add_leaf(site(&exporter.whole_stack(number)?).into_owned(), weight);
        }
        Ok(())
    }
}
