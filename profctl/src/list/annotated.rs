//! A function's lines with their source, for `profctl list` and for the page.

use std::collections::BTreeSet;

use profiler_model::Coverage;
use profiler_model::views::listing::{Listing, Times};
use profiler_model::views::top::Row;
use serde_json::{Value, json};

use crate::input::Input;
use crate::source_files;

/// So many lines are shown on each side of one that has time.
const CONTEXT_LINES: u32 = 2;
const MAX_LINE_CHARACTERS: usize = 200;

pub struct AnnotatedFile {
    pub path: String,
    /// Why its source is missing, or may be wrong.
    pub note: Option<String>,
    /// Each with its number, which is 0 if that is unknown, and its text.
    pub lines: Vec<(u32, Times, String)>,
}

pub fn files(
    listing: &Listing,
    coverage: &Coverage,
    sources: &source_files::Flags,
    input: &Input,
) -> Vec<AnnotatedFile> {
    let file = |path: &profiler_model::Text| {
        let timed = Vec::from_iter(
            listing.lines.keys().filter(|(file, _)| file == path).map(|(_, line)| *line),
        );
        let has_lines = timed.iter().any(|line| *line != 0);
        let source = has_lines.then(|| sources.read(path, input, &listing.pids)).flatten();
        let end =
            coverage.range.as_ref().map(|range| range.end).filter(|end| !end.counts_from_boot());
        let note = match &source {
            None if !has_lines && coverage.is_coarse() => {
                Some("only totals are left of that time, and they have no lines")
            }
            None if !has_lines => {
                Some("its lines are unknown; build it with -g, or install its debug file")
            }
            None => Some("the source cannot be read here; say where it is with --source-dir"),
            Some(source) if end.is_some_and(|end| source.modified > end) => {
                Some("the file is newer than the samples, so its lines may have moved")
            }
            Some(_) => None,
        };
        let text = |line: u32| source.as_ref()?.lines.get(line.checked_sub(1)? as usize);
        let around = timed.iter().filter(|line| **line != 0).flat_map(|line| {
            line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES)
        });
        let numbers = BTreeSet::from_iter(
            around.filter(|line| text(*line).is_some()).chain(timed.iter().copied()),
        );
        let line = |number: u32| {
            let times = listing.lines.get(&(path.clone(), number)).copied().unwrap_or_default();
            (
                number,
                times,
                text(number)
                    .map(|text| text.chars().take(MAX_LINE_CHARACTERS).collect())
                    .unwrap_or_default(),
            )
        };
        AnnotatedFile {
            path: path.to_string(),
            note: note.map(String::from),
            lines: numbers.into_iter().map(line).collect(),
        }
    };
    BTreeSet::from_iter(listing.lines.keys().map(|(path, _)| path)).into_iter().map(file).collect()
}

pub fn json(function: &Row, listing: &Listing, files: &[AnnotatedFile]) -> Value {
    let relatives = |rows: &[Row]| {
        Vec::from_iter(rows.iter().map(
            |row| json!({"name": row.name, "kernel": row.in_kernel, "total_ns": row.total.nanos}),
        ))
    };
    let line = |(number, times, text): &(u32, Times, String)| json!({"line": number, "self_ns": times.own.nanos, "total_ns": times.total.nanos, "source": text});
    let file = |file: &AnnotatedFile| json!({"path": file.path, "note": file.note, "lines": Vec::from_iter(file.lines.iter().map(line))});
    json!({
        "name": function.name,
        "kernel": function.in_kernel,
        "self_ns": listing.times.own.nanos,
        "total_ns": listing.times.total.nanos,
        "files": Vec::from_iter(files.iter().map(file)),
        "callers": relatives(&listing.callers),
        "callees": relatives(&listing.callees),
    })
}
