//! Chooses the tier from which each part of a query is answered.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;

use profiler_model::time::UnixNanos;
use profiler_model::{Detail, Extent, Selection};

use super::catalog::{Catalog, Tier};
use super::database::Span;

/// A timeline of more than this has no use for minutes.
const BY_THE_HOUR_FROM_NS: u64 = 3 * 86_400_000_000_000;

pub struct Step {
    pub path: PathBuf,
    pub tier: Tier,
    pub numbers: RangeInclusive<u64>,
}

pub fn overlap(a: &Range<UnixNanos>, b: &Range<UnixNanos>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Whether it may hold any of the selection.
pub fn concerns(span: &Span, selection: &Selection) -> bool {
    let start = if selection.kind.extent() == Extent::Interval {
        span.waits_from
    } else {
        span.range.start
    };
    overlap(&(start..span.range.end), &selection.range())
}

/// Each span is read from one tier, so nothing counts twice. Oldest first.
pub fn steps(catalog: &Catalog, selection: &Selection, detail: Detail) -> Vec<Step> {
    let range = selection.range();
    let totals_will_do = selection.is_long() && !matches!(detail, Detail::Times | Detail::Lines);
    let mut chosen = BTreeMap::new();
    for tier in Tier::ALL {
        for (path, span) in catalog.spans(tier).filter(|(_, span)| concerns(span, selection)) {
            let is_inside = range.start <= span.range.start && span.range.end <= range.end;
            let is_cut = overlap(&span.range, &range) && !is_inside;
            let is_better = match detail {
                Detail::Timeline => {
                    tier != Tier::Hours || range.end.since(range.start) > BY_THE_HOUR_FROM_NS
                }
                _ => !is_cut,
            };
            if (totals_will_do && is_better) || !chosen.contains_key(&span.first) {
                chosen.insert(span.first, (path, tier, span));
            }
        }
    }
    let mut steps = Vec::<Step>::new();
    for (path, tier, span) in chosen.into_values() {
        let first =
            steps.pop_if(|step| step.path == path).map_or(span.first, |step| *step.numbers.start());
        steps.push(Step { path: path.into(), tier, numbers: first..=span.last });
    }
    steps
}

/// The samples of the blocks with these numbers, as far as they are still there.
pub fn steps_by_number(catalog: &Catalog, numbers: &RangeInclusive<u64>) -> Vec<Step> {
    let step = |(path, span): (&std::path::Path, &Span)| Step {
        path: path.into(),
        tier: Tier::Samples,
        numbers: span.first.max(*numbers.start())..=span.last.min(*numbers.end()),
    };
    catalog.spans(Tier::Samples).map(step).filter(|step| !step.numbers.is_empty()).collect()
}
