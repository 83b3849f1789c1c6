//! The selected rows of one file.

use std::sync::Arc;

use anyhow::Result;
use profiler_model::{Coverage, Filter, Selection, Totalling};

use super::convert::Exporter;
use super::database::{Database, Header, Needed};
use super::dictionary::FileDictionary;
use super::loaded::Loaded;
use super::plan::{self, Step};
use super::rows::{Row, Rows};

pub struct Scan<'a> {
    selection: &'a Selection,
    database: Database,
    headers: std::vec::IntoIter<Header>,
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
        step: &Step,
        loaded: &Loaded,
        selection: &'a Selection,
        filter: &mut Filter,
    ) -> Result<(Self, Arc<FileDictionary>)> {
        let mut database = Database::for_reading(&step.path)?;
        let mut headers = database.headers(&step.numbers)?;
        headers.retain(|header| plan::concerns(&header.span, selection));
        let last = headers.last().map_or(0, |last| last.span.last);
        let dictionary = loaded.get_or_read(&step.path, last, || database.dictionary(last))?;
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
        Ok((
            Self { selection, database, headers: headers.into_iter(), resolution_ns, unwanted },
            dictionary,
        ))
    }

    pub fn next_block(&mut self, filter: &Filter, needed: Needed) -> Result<Option<Scanned<'_>>> {
        let Some(header) = self.headers.next() else { return Ok(None) };
        let needed = match needed {
            Needed::Stacks if self.selection.looks_at_labels() => Needed::Both,
            Needed::Labels if self.selection.looks_at_stacks() => Needed::Both,
            needed => needed,
        };
        let rows = self.database.rows(&header, self.selection.kind, needed)?;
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
