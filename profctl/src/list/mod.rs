//! `profctl list`.

pub mod annotated;

use std::io::Write;

use anyhow::{Result, anyhow};
use profiler_model::formats::folded::marked;
use profiler_model::text::printable;
use profiler_model::views::listing::Listing;
use profiler_model::views::top::{Grouping, Order, Row, rows};
use profiler_model::{Detail, Frames, Presentation, Totals, Weight};

use self::annotated::AnnotatedFile;
use crate::near::{bare, last_part, suggest_functions};
use crate::table::{self, Align, EventFormat, percent};
use crate::{client, empty, notes, selection, shown, source_files};

const MAX_RELATIVES: usize = 10;
const MAX_NAMESAKES: usize = 5;

#[derive(clap::Args)]
pub struct Flags {
    /// Its name as `profctl top` shows it. A class, a module or parameters may be left out
    function: String,
    /// How to print the result
    #[arg(long, default_value = "table", ignore_case = true)]
    format: EventFormat,
    #[command(flatten)]
    sources: source_files::Flags,
    #[command(flatten)]
    shown: shown::Flags,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let (input, selection) = flags.selection.open(agent)?;
    let all = empty::some_totals(&input, &selection, Detail::Lines, Presentation::default())?;
    notes::gaps(&input, &selection, &all.coverage);
    let usual = flags.shown.presentation(flags.format == EventFormat::Table);
    // A function of a runtime is found too, unless the frames were chosen.
    let fallback = Presentation { frames: flags.shown.frames.unwrap_or(Frames::All), ..usual };
    let find = |presentation: Presentation| {
        let totals = presentation.apply(&all);
        Some((choose(&flags.function, rows(&totals, Grouping::Function, Order::Total))?, totals))
    };
    let (function, totals) = find(usual).or_else(|| find(fallback)).ok_or_else(|| {
        let near = suggest_functions(
            std::slice::from_ref(&flags.function),
            &rows(&all, Grouping::Function, Order::Total),
        );
        anyhow!(
            "no sample that was chosen has a function {}; {}",
            flags.function,
            near.unwrap_or("see the names with `profctl top`".into())
        )
    })?;
    let listing = Listing::new(&totals, &function);
    let files = annotated::files(&listing, &totals.coverage, &flags.sources, &input);
    match flags.format {
        EventFormat::Json => {
            let mut json = annotated::json(&function, &listing, &files);
            json["event"] = totals.coverage.event_name().into();
            table::print_json(&table::with_weight_names(json, &totals.coverage))
        }
        EventFormat::Table => print(&function, &listing, &files, &totals),
    }
}

/// Of the functions that match most closely, takes the first, and names the others.
fn choose(wanted: &str, ranked: Vec<Row>) -> Option<Row> {
    let closeness = |row: &Row| {
        let is_ending = bare(&row.name)
            .strip_suffix(bare(wanted))
            .is_some_and(|rest| rest.ends_with(['.', ':']));
        [
            marked(&row.name, row.in_kernel) == wanted,
            bare(&row.name) == bare(wanted),
            is_ending,
            last_part(&row.name).eq_ignore_ascii_case(wanted),
        ]
        .into_iter()
        .position(|is_so| is_so)
    };
    let best = ranked.iter().filter_map(closeness).min()?;
    let mut found = ranked.iter().filter(|row| closeness(row) == Some(best));
    let first = found.next()?.clone();
    let others =
        Vec::from_iter(found.take(MAX_NAMESAKES).map(|row| marked(&row.name, row.in_kernel)));
    if !others.is_empty() {
        eprintln!(
            "profctl: this is the match with the most time; others are {}",
            printable(&others.join(", "))
        );
    }
    Some(first)
}

fn print(
    function: &Row,
    listing: &Listing,
    files: &[AnnotatedFile],
    totals: &Totals,
) -> Result<()> {
    let (mut out, sum) = (std::io::stdout(), totals.sum().nanos);
    let amount = |weight: Weight| {
        if weight.nanos == 0 { String::new() } else { totals.coverage.amount(weight.nanos) }
    };
    let [own, total] = [listing.times.own, listing.times.total].map(|weight| {
        format!("{} ({})", totals.coverage.amount(weight.nanos), percent(weight.nanos, sum))
    });
    writeln!(
        out,
        "{}: {own} in itself, {total} with its callees",
        printable(&marked(&function.name, function.in_kernel))
    )?;
    for file in files {
        let heading = [Some(&*file.path).filter(|path| !path.is_empty()), file.note.as_deref()];
        writeln!(
            out,
            "\n{}",
            printable(&Vec::from_iter(heading.into_iter().flatten()).join(": "))
        )?;
        let mut lines = vec![["SELF", "TOTAL", "LINE", "SOURCE"].map(String::from)];
        for (index, (number, times, text)) in file.lines.iter().enumerate() {
            if index > 0 && !text.is_empty() && file.lines[index - 1].0 + 1 < *number {
                lines.push(["", "", "…", ""].map(String::from));
            }
            lines.push([
                amount(times.own),
                amount(times.total),
                if *number == 0 { "?".into() } else { number.to_string() },
                text.clone(),
            ]);
        }
        if file.lines.iter().any(|(number, ..)| *number != 0) {
            table::print_columns(Align::Right, lines)?;
        }
    }
    for (title, rows) in [("CALLER", &listing.callers), ("CALLEE", &listing.callees)]
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
    {
        let cells = |row: &Row| {
            [
                percent(row.total.nanos, listing.times.total.nanos),
                amount(row.total),
                marked(&row.name, row.in_kernel),
            ]
        };
        let more = rows
            .len()
            .checked_sub(MAX_RELATIVES + 1)
            .map(|more| [String::new(), String::new(), format!("and {} more", more + 1)]);
        writeln!(out)?;
        table::print_columns(
            Align::Right,
            [["SHARE", "TOTAL", title].map(String::from)]
                .into_iter()
                .chain(rows.iter().take(MAX_RELATIVES).map(cells))
                .chain(more),
        )?;
    }
    Ok(())
}
