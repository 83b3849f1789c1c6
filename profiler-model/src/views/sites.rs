//! The table of waits, with a row for each call site that blocks.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::site::site;
use crate::time::UnixNanos;
use crate::{Block, Coverage, Interned, Sample, Stack, Weight};

/// What the table remembers about stacks starts over at this size.
const MAX_REMEMBERED: usize = 50_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub name: String,
    pub total: Weight,
    /// The length of the longest wait, and when that began. Totals do not tell.
    pub longest: Option<(u64, UnixNanos)>,
}

#[derive(Default)]
pub struct Sites {
    rows: Vec<Site>,
    by_name: std::collections::HashMap<String, usize>,
    by_stack: FxHashMap<Interned<Stack>, usize>,
    /// The last sample, which may be the first part of the next one's wait.
    last: Option<Sample>,
    pub sum: Weight,
    pub incomplete: u64,
    pub coverage: Coverage,
}

impl Sites {
    pub fn add(&mut self, block: Block) {
        self.coverage.add(&block.coverage);
        for sample in block.samples {
            self.sum += sample.weight;
            self.incomplete +=
                if sample.stack.outcome.is_incomplete() { sample.weight.count } else { 0 };
            let row = self.row_of(&sample.stack);
            let row = &mut self.rows[row];
            row.total += sample.weight;
            if let Some(mut wait) = sample.interval() {
                let first_part = self
                    .last
                    .take()
                    .filter(|last| last.labels == sample.labels && last.time == Some(wait.start));
                wait.start = first_part
                    .and_then(|part| part.interval())
                    .map_or(wait.start, |part| part.start);
                row.longest = row.longest.max(Some((wait.end.since(wait.start), wait.start)));
            }
            self.last = Some(sample);
        }
    }

    fn row_of(&mut self, stack: &Interned<Stack>) -> usize {
        if self.by_stack.len() > MAX_REMEMBERED {
            self.by_stack.clear();
        }
        *self.by_stack.entry(stack.clone()).or_insert_with(|| {
            *self.by_name.entry(site(stack).into_owned()).or_insert_with_key(|name| {
                self.rows.push(Site { name: name.clone(), ..Site::default() });
                self.rows.len() - 1
            })
        })
    }

    /// The site with the most waiting comes first.
    pub fn ranked(&self) -> Vec<&Site> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|row| (Reverse(row.total.nanos), &row.name));
        rows
    }
}
