//! Reads the files of a plan. Its memory is bounded, however long the range is.

use std::sync::Arc;

use anyhow::Result;

use profiler_model::{Block, Coverage, Detail, Filter, Kind, Selection, Sink, Totalling};

use super::blocks::Blocks;
use super::convert::{Exporter, as_rows};
use super::database::Needed;
use super::dictionary::FileDictionary;
use super::loaded::Loaded;
use super::plan::Step;
use super::rows::{Row, Sums};
use super::scan::Scan;
use super::translate::{KeepFrames, KeepLabels, Translator};

/// Small enough that the client works on one while the next is made.
const SAMPLES_IN_A_BLOCK: usize = 2048;

pub struct Query<'a> {
    selection: &'a Selection,
    filter: Filter<'a>,
    /// `None` when each sample is wanted by itself.
    keep: Option<(KeepFrames, KeepLabels)>,
    needed: Needed,
    sink: Sink<'a>,
    /// An error of the sink says nothing about the file.
    pub sink_has_failed: bool,
    /// The totals so far, over tables of their own.
    dictionary: FileDictionary,
    sums: Sums,
    coverage: Coverage,
}

impl<'a> Query<'a> {
    pub fn new(selection: &'a Selection, detail: Detail, sink: Sink<'a>) -> Result<Self> {
        let keep = match detail {
            Detail::Times | Detail::Timeline => None,
            _ if !selection.is_long() && detail != Detail::Outline => {
                Some((KeepFrames::Whole, KeepLabels::All))
            }
            Detail::Totals => Some((KeepFrames::Whole, KeepLabels::All)),
            Detail::Lines => Some((KeepFrames::Whole, KeepLabels::None)),
            Detail::Functions => Some((KeepFrames::Functions, KeepLabels::None)),
            Detail::Folded | Detail::Outline => Some((KeepFrames::Functions, KeepLabels::Names)),
            Detail::Labels if selection.looks_at_stacks() => {
                Some((KeepFrames::Functions, KeepLabels::All))
            }
            Detail::Labels => Some((KeepFrames::None, KeepLabels::All)),
        };
        let is_bare =
            !selection.looks_at_stacks() && selection.kind.totalling() != Totalling::KeptApart;
        let needed = match keep {
            None if detail == Detail::Timeline && is_bare => Needed::Labels,
            Some((KeepFrames::None, _)) => Needed::Labels,
            Some((_, KeepLabels::None)) => Needed::Stacks,
            _ => Needed::Both,
        };
        Ok(Self {
            selection,
            needed,
            filter: selection.compile()?,
            keep,
            sink,
            sink_has_failed: false,
            dictionary: FileDictionary::default(),
            sums: Sums::default(),
            coverage: Coverage::default(),
        })
    }

    pub fn read_file(&mut self, step: &Step, loaded: &Loaded) -> Result<()> {
        let blocks = Blocks::open(step, self.selection)?;
        let (mut scan, source) =
            Scan::open(blocks, loaded, self.selection, &mut self.filter, self.needed)?;
        let (mut exporter, mut translator) = (Exporter::new(&source), None);
        while let Some(block) = scan.next_block(&self.filter)? {
            let Some(keep) = self.keep else {
                let coverage = block.coverage.clone();
                if self.needed == Needed::Both {
                    self.send(block.rows(), &mut exporter, coverage)?;
                } else if self.selection.is_long() && self.selection.kind == Kind::Cpu {
                    block.rows().for_each(|row| self.sums.add(row.labels, 0, row.weight));
                    let sums = self.sums.take();
                    self.send(sums, &mut exporter, coverage)?;
                } else {
                    self.send(
                        block.rows().map(|row| Row { stack: 0, ..row }),
                        &mut exporter,
                        coverage,
                    )?;
                }
                continue;
            };
            let translating = translator.get_or_insert_with(|| Translator::new(&source, keep));
            block.rows().try_for_each(|row| self.add(row, translating))?;
            self.coverage.add(&block.coverage);
            if self.sums.is_full() || self.dictionary.is_full() {
                self.send_totals()?;
                translator = None;
            }
        }
        Ok(())
    }

    /// After the files.
    pub fn finish(mut self, blocks: &[Arc<Block>]) -> Result<()> {
        let Some(keep) = self.keep else {
            return blocks
                .iter()
                .filter_map(|block| self.filter.apply(block))
                .try_for_each(self.sink);
        };
        let (source, rows) = as_rows(blocks, &mut self.filter, &mut self.coverage);
        let mut translator = Translator::new(&source, keep);
        rows.into_iter().try_for_each(|row| self.add(row, &mut translator))?;
        self.send_totals()
    }

    #[inline]
    fn add(&mut self, row: Row, translator: &mut Translator) -> Result<()> {
        let labels = translator.labels(row.labels, &mut self.dictionary)?;
        self.sums.add(labels, translator.stack(row.stack, &mut self.dictionary)?, row.weight);
        Ok(())
    }

    fn send_totals(&mut self) -> Result<()> {
        let (dictionary, coverage) =
            (std::mem::take(&mut self.dictionary), std::mem::take(&mut self.coverage));
        let rows = self.sums.take();
        self.send(rows, &mut Exporter::new(&dictionary), coverage)
    }

    /// Totals have no time, so each block of them says which range it is of.
    fn send(
        &mut self,
        rows: impl Iterator<Item = Row>,
        exporter: &mut Exporter,
        coverage: Coverage,
    ) -> Result<()> {
        let mut rows = rows.peekable();
        let mut samples = Vec::new();
        while let Some(row) = rows.next() {
            let sample = exporter.sample(self.selection.kind, &row)?;
            if self.filter.keeps_stack(&sample.stack) {
                samples.push(sample);
            }
            if samples.len() == SAMPLES_IN_A_BLOCK && rows.peek().is_some() {
                self.pass_on(Block {
                    samples: std::mem::take(&mut samples),
                    coverage: coverage.without_amounts(),
                })?;
                // Totals come in the order of their stacks, so those that were sent do not come again.
                if self.keep.is_some() {
                    exporter.forget_stacks();
                }
            }
        }
        self.pass_on(Block { samples, coverage })
    }

    fn pass_on(&mut self, block: Block) -> Result<()> {
        (self.sink)(block).inspect_err(|_| self.sink_has_failed = true)
    }
}
