//! The details of a stall as they are stored: one entry among a file's texts.

use anyhow::Result;
use profiler_model::{Cause, Party, Stall, WokenBy};
use serde::{Deserialize, Serialize};

use super::convert::{Exporter, Importer};
use super::dictionary::FileDictionary;

/// The numbers of a label set and of a stack.
type StoredParty = (u32, Option<u32>);

#[derive(Serialize, Deserialize)]
pub struct StoredStall {
    cause: u8,
    usual_ns: u64,
    woken_by: u8,
    pub waker: Option<StoredParty>,
    pub culprit: Option<StoredParty>,
    /// A cause, and the number of a stack.
    pub activity: Option<(u8, u32)>,
    dropped_waits: u64,
}

/// Returns the number of the entry.
pub fn store(stall: &Stall, importer: &mut Importer, into: &mut FileDictionary) -> u32 {
    let mut party = |Party { labels, stack }: &Party| {
        (importer.labels(labels, into), stack.as_ref().map(|stack| importer.stack(stack, into)))
    };
    let stored = StoredStall {
        cause: stall.cause as u8,
        usual_ns: stall.usual_ns,
        woken_by: stall.woken_by as u8,
        waker: stall.waker.as_ref().map(&mut party),
        culprit: stall.culprit.as_ref().map(&mut party),
        activity: stall
            .activity
            .as_ref()
            .map(|(cause, stack)| (*cause as u8, importer.stack(stack, into))),
        dropped_waits: stall.dropped_waits,
    };
    into.texts.encode(&stored)
}

pub fn load(stored: StoredStall, exporter: &mut Exporter) -> Result<Stall> {
    // A newer writer may know more causes and wakers.
    let cause = |number: u8| Cause::ALL.get(usize::from(number)).copied().unwrap_or_default();
    let mut party = |(labels, stack): StoredParty| {
        let stack = stack.map(|stack| exporter.stack(stack)).transpose()?;
        anyhow::Ok(Party { labels: exporter.labels(labels)?, stack })
    };
    Ok(Stall {
        cause: cause(stored.cause),
        usual_ns: stored.usual_ns,
        woken_by: WokenBy::ALL.get(usize::from(stored.woken_by)).copied().unwrap_or_default(),
        waker: stored.waker.map(&mut party).transpose()?,
        culprit: stored.culprit.map(&mut party).transpose()?,
        activity: match stored.activity {
            Some((number, stack)) => Some((cause(number), exporter.stack(stack)?)),
            None => None,
        },
        dropped_waits: stored.dropped_waits,
    })
}
