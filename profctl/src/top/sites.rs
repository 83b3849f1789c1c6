//! The table of waits by call site.

use std::io::Write;

use anyhow::Result;
use profiler_model::time::format_duration;
use profiler_model::views::sites::{Site, Sites};
use profiler_model::views::top::{Grouping, Ranking};
use profiler_model::{Detail, Selection, Source};
use serde_json::json;

use super::report::Report;
use crate::input::Input;
use crate::table::{self, Align, Format, percent};
use crate::{empty, notes};

pub fn print(input: &Input, selection: &Selection, format: Format, most: usize) -> Result<()> {
    let mut sites = Sites::default();
    let from_totals = matches!(input, Input::Agent(_)) && selection.is_long();
    input.read(
        selection,
        if from_totals { Detail::Lines } else { Detail::Times },
        &mut |block| {
            sites.add(block);
            Ok(())
        },
    )?;
    let mut rows = sites.ranked();
    if rows.is_empty() {
        return Err(empty::why(input, selection, &sites.coverage));
    }
    rows.truncate(most);
    notes::gaps(input, selection, &sites.coverage);
    let (sum, incomplete, coverage) = (sites.sum, sites.incomplete, sites.coverage.clone());
    let table = Ranking { sum, incomplete, coverage, ..Ranking::default() };
    let heading = Report { table, kind: selection.kind, grouping: Grouping::Site };
    match format {
        Format::Table => {
            writeln!(std::io::stdout(), "{}\n", heading.summary())?;
            let header =
                ["TOTAL%", "TOTAL", "WAITS", "LONGEST", "BEGAN AT", "SITE"].map(String::from);
            let cells = |Site { name, total, longest }: &Site| {
                let [length, start] = longest
                    .map_or(["-".into(), "-".into()], |(length, start)| {
                        [format_duration(length), table::moment(start)]
                    });
                [
                    percent(total.nanos, sum.nanos),
                    format_duration(total.nanos),
                    total.count.to_string(),
                    length,
                    start,
                    name.clone(),
                ]
            };
            table::print_columns(
                Align::Right,
                [header].into_iter().chain(rows.into_iter().map(cells)),
            )
        }
        Format::Json => {
            let mut json = heading.as_json();
            let row = |Site { name, total, longest }: &Site| {
                let (length, start) = longest.unzip();
                json!({"name": name, "count": total.count, "total_ns": total.nanos, "longest_ns": length, "longest_time": start})
            };
            json["rows"] = rows.into_iter().map(row).collect();
            table::print_json(&json)
        }
        Format::Csv => {
            let cells = |Site { name, total, longest }: &Site| {
                let [length, start] = longest
                    .map(|(length, start)| [length.to_string(), start.timestamp().to_string()])
                    .unwrap_or_default();
                [name.clone(), total.count.to_string(), total.nanos.to_string(), length, start]
            };
            table::print_csv(
                ["name", "count", "total_ns", "longest_ns", "longest_time"],
                rows.into_iter().map(cells),
            )
        }
    }
}
