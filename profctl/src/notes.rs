//! What a reader of a result should know about it. It goes to standard error.

use profiler_model::time::{UnixNanos, format_duration};
use profiler_model::{Coverage, Selection, Totals};

use crate::input::Input;

/// Says so if the result is for more or for less than the range that was asked for.
pub fn gaps(input: &Input, selection: &Selection, coverage: &Coverage) {
    /// The last moments are always still on their way.
    const LAG_NS: u64 = 2_000_000_000;
    let now = UnixNanos::now();
    // With no --until, a file was asked for up to its own end.
    let end_of_file =
        coverage.range.as_ref().filter(|_| matches!(input, Input::File(_))).map(|range| range.end);
    let until = selection.until.or(end_of_file).map_or(now, |until| until.min(now));
    let asked = selection.since.map_or(0, |since| until.since(since));
    let wanted = selection.range();
    if let Some(range) =
        coverage.range.as_ref().filter(|range| range.start < wanted.start || range.end > wanted.end)
    {
        let (from, until) = (range.start.local("%F %T"), range.end.local("%F %T"));
        eprintln!(
            "profctl: only {} are left of that time, so this is {from} to {until}",
            totals_by(coverage)
        );
    }
    if let Some(range) = coverage.range.as_ref().filter(|_| coverage.covered_ns + LAG_NS < asked) {
        let (covered, asked) = (format_duration(coverage.covered_ns), format_duration(asked));
        eprintln!(
            "profctl: there is data for only {covered} of those {asked}, from {} to {}",
            range.start.local("%F %T"),
            range.end.local("%F %T")
        );
    }
}

/// For a coarse result.
pub fn totals_by(coverage: &Coverage) -> &'static str {
    if coverage.resolution_ns > 60_000_000_000 {
        "totals by the hour"
    } else {
        "totals by the minute"
    }
}

/// Says which processes need a flag before their code has names.
pub fn advice(totals: &Totals) {
    profiler_agent::runtimes::jit::advice(totals)
        .iter()
        .for_each(|line| eprintln!("profctl: {line}"));
}
