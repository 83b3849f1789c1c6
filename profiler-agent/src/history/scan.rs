//! The selected rows of one file.

use std::sync::Arc;

use anyhow::Result;
use profiler_model::time::UnixNanos;
use profiler_model::{Coverage, Filter, Kind, Selection, Totalling};

use super::blocks::Blocks;
use super::convert::Exporter;
use super::database::{Database, Header, Needed, Summary};
use super::dictionary::FileDictionary;
use super::loaded::Loaded;
use super::rows::{Row, Rows};

pub struct Scan<'a> {
    selection: &'a Selection,
    database: Database,
    headers: std::vec::IntoIter<Header>,
    needed: Needed,
    /// The sums of the whole file, if they can stand for its rows. They go with the first block.
    sums: Option<Rows>,
    resolution_ns: u64,
    /// For each label set, whether the selection leaves it out.
    unwanted: Vec<bool>,
}

pub struct Scanned<'a> {
    scan: &'a Scan<'a>,
    rows: Rows,
    /// If not, it is here only for its waits.
    overlaps: bool,
    pub coverage: Coverage,
}

impl<'a> Scan<'a> {
    pub fn open(
        mut blocks: Blocks,
        loaded: &Loaded,
        selection: &'a Selection,
        filter: &mut Filter,
        needed: Needed,
    ) -> Result<(Self, Arc<FileDictionary>)> {
        let (step, numbers, database) = (blocks.step, blocks.numbers(), &mut blocks.database);
        // Reading the dictionary is most of a short query, and most ranges have no stalls or slow calls.
        let dictionary = match &numbers {
            Some(numbers)
                if selection.kind == Kind::Cpu || database.has_rows(numbers, selection.kind)? =>
            {
                loaded.get_or_read(&step.path, *numbers.end(), || {
                    database.dictionary(*numbers.end())
                })?
            }
            _ => Arc::default(),
        };
        let mut unwanted = Vec::new();
        if selection.looks_at_labels() {
            let (mut exporter, [_, _, count, _]) =
                (Exporter::new(&dictionary), dictionary.counts());
            let judge = |number| Ok(!filter.keeps_labels(&exporter.labels(number)?));
            unwanted = (0..count as u32).map(judge).collect::<Result<_>>()?;
        }
        // Calls and stalls keep their times in every tier.
        let resolution_ns = if selection.kind.totalling() == Totalling::KeptApart {
            0
        } else {
            step.tier.resolution_ns()
        };
        let needed = match needed {
            Needed::Stacks if selection.looks_at_labels() => Needed::Both,
            Needed::Labels if selection.looks_at_stacks() => Needed::Both,
            needed => needed,
        };
        let sums = match (selection.kind, needed) {
            (Kind::Cpu, Needed::Stacks) => blocks.summary(Summary::ByStack)?,
            _ => None,
        };
        let sums = sums.map(|bytes| Rows::decode(&bytes, UnixNanos(0))).transpose()?;
        let (database, headers) = (blocks.database, blocks.headers.into_iter());
        Ok((
            Self { selection, database, headers, needed, sums, resolution_ns, unwanted },
            dictionary,
        ))
    }

    pub fn next_block(&mut self, filter: &Filter) -> Result<Option<Scanned<'_>>> {
        let Some(header) = self.headers.next() else { return Ok(None) };
        let rows = match &mut self.sums {
            Some(sums) => std::mem::take(sums),
            None => self.database.rows(&header, self.selection.kind, self.needed)?,
        };
        let coverage =
            filter.coverage(&Coverage { resolution_ns: self.resolution_ns, ..header.coverage });
        Ok(Some(Scanned {
            scan: self,
            rows,
            overlaps: coverage.is_some(),
            coverage: coverage.unwrap_or_default(),
        }))
    }
}

impl Scanned<'_> {
    /// The selection's focus is not applied.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let (kind, range) = (self.scan.selection.kind, self.scan.selection.range());
        let events = self.rows.events().filter_map(move |mut row| {
            let event = row.event.as_mut()?;
            (event.time, row.weight) = kind.part_within(event.time, row.weight, &range)?;
            Some(row)
        });
        let totals = self.overlaps.then(|| self.rows.totals()).into_iter().flatten();
        events
            .chain(totals)
            .filter(|row| self.scan.unwanted.get(row.labels as usize) != Some(&true))
    }
}
