//! What every view reads from.

use anyhow::Result;

use crate::{Block, Selection, Totals};

/// What the reader needs of each sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Times,
    /// The source may add samples up before it hands them over.
    Totals,
}

pub type Sink<'a> = &'a mut dyn FnMut(Block) -> Result<()>;

pub trait Source {
    /// Hands over the selected samples, oldest first.
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()>;

    fn totals(&self, selection: &Selection) -> Result<Totals> {
        let mut totals = Totals::default();
        self.read(selection, Detail::Totals, &mut |block| {
            totals.add(block);
            Ok(())
        })?;
        Ok(totals)
    }
}
