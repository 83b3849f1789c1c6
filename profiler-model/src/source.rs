//! What every view reads from.

use anyhow::Result;

use crate::{Block, Selection, Totals};

/// What the reader needs of each sample. A source may give more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Times,
    /// The sums by label set and stack. So are the rest, which need only a part of each.
    Totals,
    /// Stacks with their lines.
    Lines,
    /// Stacks of functions.
    Functions,
    /// Stacks of functions, and the names of the thread and the process.
    Folded,
    /// The same, and no more even for a short range.
    Outline,
    /// Label sets, and how each stack ended.
    Labels,
    /// Label sets over time. A sample with no time of its own has that of its block. Only slow calls and
    /// stalls need stacks.
    Timeline,
}

pub type Sink<'a> = &'a mut dyn FnMut(Block) -> Result<()>;

pub trait Source {
    /// Hands over the selected samples, oldest first.
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()>;

    fn totals(&self, selection: &Selection, detail: Detail) -> Result<Totals> {
        let mut totals = Totals::default();
        self.read(selection, detail, &mut |block| {
            totals.add(block);
            Ok(())
        })?;
        Ok(totals)
    }
}
