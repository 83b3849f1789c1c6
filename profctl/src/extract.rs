//! Reads all that a file of pprof or a capture holds, which can be several kinds of sample.

use anyhow::Result;
use profiler_model::{
    Block, Coverage, Detail, Kind, Presentation, Presented, Selection, Sink, Source, Totals,
};

use crate::input::Input;
use crate::{empty, notes};

/// A profile of memory holds both what is in use and what was allocated.
pub fn for_pprof(
    input: &Input,
    selection: &Selection,
    presentation: Presentation,
) -> Result<Totals> {
    if selection.kind.is_time() {
        return empty::some_totals(input, selection, Detail::Totals, presentation);
    }
    let [in_use, allocated] =
        Kind::OF_ALLOCATORS.map(|kind| Selection { kind, ..selection.clone() });
    let mut totals = Presented(input, presentation).totals(&in_use, Detail::Totals)?;
    let allocated = empty::some_totals(input, &allocated, Detail::Totals, presentation)?;
    totals.add(Block { coverage: Coverage::default(), ..allocated.into_block() });
    Ok(totals)
}

/// A capture holds every kind of sample, unless one was asked for.
pub fn copy(input: &Input, selection: &Selection, one_kind: bool, sink: Sink) -> Result<()> {
    let kinds = if one_kind { vec![selection.kind] } else { input.known_kinds()? };
    let (mut coverage, mut count) = (Coverage::default(), 0);
    for (pass, kind) in kinds.into_iter().enumerate() {
        // Each pass gets the range that the first one found, although time has moved on.
        let found = coverage
            .range
            .clone()
            .filter(|_| matches!(input, Input::Agent(_)))
            .map(|range| (Some(range.start), Some(range.end)));
        let (since, until) = found.unwrap_or((selection.since, selection.until));
        input.read(
            &Selection { kind, since, until, ..selection.clone() },
            Detail::Times,
            &mut |mut block| {
                if !one_kind {
                    block.coverage.lost.retain(|key, _| kind.owns_loss(key));
                }
                // The time is covered once, however many kinds it has.
                if pass > 0 {
                    let of_totals = Some(block.coverage.without_amounts())
                        .filter(|coverage| coverage.is_coarse() || coverage.counts_bytes());
                    block.coverage =
                        Coverage { lost: block.coverage.lost, ..of_totals.unwrap_or_default() };
                }
                coverage.add(&block.coverage);
                count += block.samples.len();
                if block.samples.is_empty() && block.coverage == Coverage::default() {
                    Ok(())
                } else {
                    sink(block)
                }
            },
        )?;
    }
    notes::gaps(input, selection, &coverage);
    if count == 0 { Err(empty::why(input, selection, &coverage)) } else { Ok(()) }
}
