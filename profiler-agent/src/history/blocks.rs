//! The blocks of one file that may hold any of a selection.

use std::ops::RangeInclusive;

use anyhow::Result;
use profiler_model::Selection;

use super::database::{Database, Header, Summary};
use super::plan::{self, Step};

pub struct Blocks<'a> {
    pub step: &'a Step,
    pub database: Database,
    pub headers: Vec<Header>,
    /// Whether all of them lie within the selection's range.
    are_inside: bool,
}

impl<'a> Blocks<'a> {
    pub fn open(step: &'a Step, selection: &Selection) -> Result<Self> {
        let database = Database::for_reading(&step.path)?;
        let mut headers = database.headers(&step.numbers)?;
        headers.retain(|header| plan::concerns(&header.span, selection));
        let range = selection.range();
        let are_inside = headers.iter().all(|Header { span, .. }| {
            range.start <= span.range.start && span.range.end <= range.end
        });
        Ok(Self { step, database, headers, are_inside })
    }

    pub fn numbers(&self) -> Option<RangeInclusive<u64>> {
        Some(self.headers.first()?.span.first..=self.headers.last()?.span.last)
    }

    /// Returns it if the file has it, and the range takes in the whole file.
    pub fn summary(&mut self, summary: Summary) -> Result<Option<Vec<u8>>> {
        let numbers = self.numbers().filter(|_| self.are_inside);
        numbers.map_or(Ok(None), |numbers| self.database.summary(summary, numbers))
    }
}
