//! `profctl funccount`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use profiler_agent::sources::calls::Mode;
use profiler_model::text::printable;
use profiler_model::time::UnixNanos;
use serde_json::json;

use super::session::Session;
use crate::table::{self, Format};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    tracing: super::Flags,
    /// Print a summary this often
    #[arg(short, long, value_name = "SECS", value_parser = super::parse_interval)]
    interval: Option<Duration>,
    /// Show only this many of the most frequent
    #[arg(short, long)]
    top: Option<usize>,
    /// Put the time before each summary
    #[arg(short = 'T', long)]
    timestamp: bool,
    #[command(flatten)]
    table: table::Flags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let condition = flags.top.map_or(String::new(), |top| format!(", top {top} only"));
    let Some(session) = Session::start_counting(&flags.tracing, Mode::Count, &condition)? else {
        return Ok(());
    };
    let mut before = BTreeMap::new();
    session.run(flags.interval, |tracer| {
        let since_last = |(name, count): (String, u64)| {
            (count - before.insert(name.clone(), count).unwrap_or(0), name)
        };
        let mut rows = Vec::from_iter(
            tracer.counts()?.into_iter().map(since_last).filter(|(count, _)| *count > 0),
        );
        rows.sort();
        print(&rows[rows.len().saturating_sub(flags.top.unwrap_or(usize::MAX))..], flags)
    })
}

/// The most frequent comes last in the table, where the eye is, and first for programs.
fn print(rows: &[(u64, String)], flags: &Flags) -> Result<()> {
    let (now, ranked) = (UnixNanos::now(), rows.iter().rev());
    match flags.table.format {
        Format::Json => {
            let rows =
                Vec::from_iter(ranked.map(|(count, name)| json!({"name": name, "count": count})));
            table::print_json(&json!({"time": now, "rows": rows}))
        }
        Format::Csv => table::print_csv(
            ["name", "count"],
            ranked.map(|(count, name)| [name.clone(), count.to_string()]),
        ),
        Format::Table => {
            let mut out = io::stdout().lock();
            let time =
                if flags.timestamp { now.local("%a %b %e %T %Z %Y\n") } else { String::new() };
            writeln!(out, "\n{time}{:30} {:>8}", "FUNC", "COUNT")?;
            Ok(rows
                .iter()
                .try_for_each(|(count, name)| writeln!(out, "{:30} {count:8}", printable(name)))?)
        }
    }
}
