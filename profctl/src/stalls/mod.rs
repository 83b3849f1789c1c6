//! `profctl stalls`.

pub mod json;
mod text;

use std::time::Duration;

use anyhow::Result;
use profiler_model::text::printable;
use profiler_model::time::{UnixNanos, format_duration, nanos, parse_duration};
use profiler_model::views::stalls::{DEFAULT_RANGE_NS, Stalls};
use profiler_model::{Detail, Kind, Selection, Source};

use crate::input::Input;
use crate::table::EventFormat;
use crate::{client, empty, notes, selection, table};

const ROWS_IN_A_TABLE: usize = 20;
const PROCESSES_IN_A_NOTE: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("since", |since| since.help(selection::since_help("ten minutes"))))]
#[command(mut_arg("kind", |kind| kind.hide(true)))]
pub struct Flags {
    /// Leave out the stalls that are shorter than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    min: Option<Duration>,
    /// How many rows to print; 0 means all [default: 20 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    rows: Option<usize>,
    /// Show the stacks of a stalled thread and of its culprit. JSON always has them
    #[arg(long)]
    stacks: bool,
    /// How to print the result
    #[arg(long, default_value = "table", ignore_case = true)]
    format: EventFormat,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    flags.selection.refuse_kind("stalls are of every kind")?;
    let (input, asked) = flags.selection.open(agent)?;
    let mut selection = Selection { kind: Kind::Stall, ..asked.clone() };
    if matches!(input, Input::Agent(_)) && selection.since.is_none() {
        selection.since =
            Some(selection.until.unwrap_or_else(UnixNanos::now).minus(DEFAULT_RANGE_NS));
    }
    let mut stalls = Stalls::read(&input, &selection, flags.min.map_or(0, nanos))?;
    if stalls.rows.is_empty() {
        explain_none(&input, &selection, &stalls)?;
    }
    let is_table = matches!(flags.format, EventFormat::Table);
    let most = table::row_limit(flags.rows, is_table.then_some(ROWS_IN_A_TABLE));
    let left_out = stalls.rows.drain(most.min(stalls.rows.len())..).count();
    if is_table {
        text::print(&stalls.rows, flags.stacks)?;
    } else {
        table::print_json(&json::table(&stalls))?;
    }
    if left_out > 0 {
        eprintln!("profctl: {left_out} lesser stalls are not shown; pass -n 0 for all");
    }
    notes::gaps(&input, &asked, &stalls.coverage);
    losses(&stalls).iter().for_each(|note| eprintln!("profctl: {}", printable(note)));
    Ok(())
}

/// To find none is a success, unless none could have been found.
fn explain_none(input: &Input, selection: &Selection, stalls: &Stalls) -> Result<()> {
    input.require_recorded(Kind::Stall)?;
    let waits = Selection { kind: Kind::OffCpu, ..Selection::default() };
    if matches!(input, Input::File(_)) && input.totals(&waits, Detail::Labels)?.is_empty() {
        eprintln!(
            "profctl: the file has no waits, so it may hold no stalls; export a capture from the agent, or record one with --off-cpu"
        );
    }
    if let Some(mistake) = empty::mistaken_selector(input, selection)? {
        eprintln!("profctl: {}", printable(&mistake));
    }
    eprintln!(
        "No stalls in the {} that were covered. For a process that is hung right now, use `profctl threads`.",
        format_duration(stalls.coverage.covered_ns)
    );
    Ok(())
}

/// Says what may have hidden a stall.
pub fn losses(stalls: &Stalls) -> Vec<String> {
    let mut dropped =
        Vec::from_iter(stalls.dropped.iter().map(|(pid, (name, count))| (*count, name, pid)));
    dropped.sort_by(|a, b| b.cmp(a));
    let others = dropped.split_off(dropped.len().min(PROCESSES_IN_A_NOTE));
    let mut whose = Vec::from_iter(
        dropped.iter().map(|(count, name, pid)| format!("{count} of {name} ({pid})")),
    );
    if !others.is_empty() {
        whose.push(format!(
            "{} of {} other processes",
            others.iter().map(|other| other.0).sum::<u64>(),
            others.len()
        ));
    }
    let over_allowance = (!whose.is_empty()).then(|| {
        format!(
            "unusual waits were dropped, and may hide a stall: {}; raise off_cpu.max_per_second",
            whose.join(", ")
        )
    });
    let lost = stalls.coverage.lost.iter().map(|(reason, count)| {
        format!("{count} records of unknown processes were lost ({reason}), and may hide a stall")
    });
    over_allowance.into_iter().chain(lost).collect()
}
