//! The table of `top`, straight from the stored rows.
//!
//! It gives what the model's view gives. That one visits each frame of each stack, and this one
//! each node of the tree of callers once, which on a busy host is several times quicker.

use std::sync::Arc;

use anyhow::{Result, ensure};
use profiler_model::views::site::site_row;
use profiler_model::views::top::{self, Grouping, Question, Ranking};
use profiler_model::{Block, Detail, Filter, Selection, Weight};

use super::blocks::Blocks;
use super::convert::{Exporter, as_rows};
use super::database::{Needed, Summary};
use super::dictionary::{FileDictionary, ROOTS};
use super::line_table::LineTable;
use super::loaded::Loaded;
use super::plan::Step;
use super::rows::{Row, Weights};
use super::scan::Scan;
use super::tallies::{Tallies, TreeWalk};
use super::traits::Tree;

/// All rows are held until the end, however few are asked for.
const MAX_ROWS: usize = 1_000_000;

pub struct Ranker<'a> {
    selection: &'a Selection,
    question: Question,
    filter: Filter<'a>,
    tallies: Tallies,
    /// Until the end, its rows are only those of stored tables of lines.
    table: Ranking,
}

impl<'a> Ranker<'a> {
    pub fn new(selection: &'a Selection, question: Question) -> Result<Self> {
        Ok(Self {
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
        let mut blocks = Blocks::open(step, self.selection)?;
        if LineTable::answers(self.selection, self.question)
            && let Some(bytes) = blocks.summary(Summary::ByLine)?
            && let Some(table) = LineTable::decode(&bytes)
        {
            table.add_to(&mut self.table);
            for header in &blocks.headers {
                self.table
                    .coverage
                    .add(&self.filter.coverage(&header.coverage).unwrap_or_default());
            }
            return Ok(());
        }
        let needed = if self.is_by_labels() { Needed::Labels } else { Needed::Stacks };
        let (mut scan, dictionary) =
            Scan::open(blocks, loaded, self.selection, &mut self.filter, needed)?;
        let (mut tree, mut weights) = self.begin(&dictionary);
        while let Some(block) = scan.next_block(&self.filter)? {
            self.table.coverage.add(&block.coverage);
            self.add(block.rows(), &mut tree, &mut weights)?;
        }
        self.tally(tree, weights)
    }

    /// Call it between files. It is apart from reading them, where an error would count as damage.
    pub fn check_size(&self) -> Result<()> {
        ensure!(
            self.tallies.count() + self.table.rows.len() <= MAX_ROWS,
            "the table has over {MAX_ROWS} rows; choose a shorter range, or a coarser --by"
        );
        Ok(())
    }

    /// After the files.
    pub fn finish(mut self, blocks: &[Arc<Block>]) -> Result<Ranking> {
        let (dictionary, rows) = as_rows(blocks, &mut self.filter, &mut self.table.coverage);
        let (mut tree, mut weights) = self.begin(&dictionary);
        self.add(rows.into_iter(), &mut tree, &mut weights)?;
        self.tally(tree, weights)?;
        self.table.rows.drain(..).for_each(|row| self.tallies.add_row(row));
        let table = Ranking { rows: self.tallies.into_rows(), ..self.table };
        Ok(table.ranked(self.question.order, self.question.most))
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
            if traits.count(row.weight, &mut self.table) {
                weights.add(row.labels, row.weight)
            } else {
                Ok(())
            }
        })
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
            if traits.count(weight, &mut self.table) {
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
        Ok(())
    }

    fn tally_sites(&mut self, stacks: Vec<(u32, Weight)>, exporter: &mut Exporter) -> Result<()> {
        for (number, weight) in stacks {
            let (name, in_kernel) = site_row(&exporter.whole_stack(number)?);
            self.tallies.add_row(top::Row { name, in_kernel, own: weight, total: weight });
        }
        Ok(())
    }
}
