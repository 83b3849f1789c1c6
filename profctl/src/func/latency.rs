//! `profctl funclatency`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use profiler_agent::sources::calls::{Histogram, Mode};
use profiler_model::time::{UnixNanos, format_duration, nanos};
use serde_json::json;

use super::session::Session;
use crate::table::{self, Format};

const BAR: u64 = 40;
const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999)];

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    tracing: super::Flags,
    /// Print a histogram this often
    #[arg(short, long, value_name = "SECS", value_parser = super::parse_interval)]
    interval: Option<Duration>,
    /// Rows in microseconds, not nanoseconds
    #[arg(short = 'u', long, conflicts_with = "milliseconds")]
    microseconds: bool,
    /// Rows in milliseconds
    #[arg(short, long)]
    milliseconds: bool,
    /// Put the time before each histogram
    #[arg(short = 'T', long)]
    timestamp: bool,
    #[command(flatten)]
    table: table::Flags,
}

impl Flags {
    fn unit(&self) -> (Duration, &'static str) {
        match self {
            Self { milliseconds: true, .. } => (Duration::from_millis(1), "msecs"),
            Self { microseconds: true, .. } => (Duration::from_micros(1), "usecs"),
            _ => (Duration::from_nanos(1), "nsecs"),
        }
    }
}

pub fn run(flags: &Flags) -> Result<()> {
    let Some(session) =
        Session::start_counting(&flags.tracing, Mode::Histogram { unit: flags.unit().0 }, "")?
    else {
        return Ok(());
    };
    let mut before = None;
    session.run(flags.interval, |tracer| {
        let now = tracer.histogram()?;
        print(&before.replace(now).map_or(now, |before| now.since(&before)), flags)
    })
}

fn print(histogram: &Histogram, flags: &Flags) -> Result<()> {
    let used = histogram.rows.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1);
    // From, until and count, in the unit.
    let rows = (0..used).map(|row| {
        [
            if row == 0 { 0 } else { 1 << row },
            2u64.saturating_pow(row as u32 + 1),
            histogram.rows[row],
        ]
    });
    let unit_ns = nanos(flags.unit().0);
    let in_nanos = rows.clone().map(|[from, until, count]| {
        [from.saturating_mul(unit_ns), until.saturating_mul(unit_ns), count]
    });
    match flags.table.format {
        Format::Table => Ok(print_table(histogram, rows, flags)?),
        Format::Csv => table::print_csv(
            ["from_ns", "until_ns", "count"],
            in_nanos.map(|row| row.map(|number| number.to_string())),
        ),
        Format::Json => {
            let mut result = json!({"time": UnixNanos::now(), "count": histogram.count(), "total_ns": histogram.sum_ns});
            PERCENTILES.into_iter().for_each(|(name, share)| {
                result[format!("{name}_ns")] = histogram.percentile(share).into()
            });
            result["rows"] = in_nanos.map(|[from, until, count]| json!({"from_ns": from, "until_ns": until, "count": count})).collect();
            table::print_json(&result)
        }
    }
}

fn print_table(
    histogram: &Histogram,
    rows: impl Iterator<Item = [u64; 3]>,
    flags: &Flags,
) -> io::Result<()> {
    let ((unit, name), count) = (flags.unit(), histogram.count());
    let mut out = io::stdout().lock();
    let time = if flags.timestamp { UnixNanos::now().local("%T\n") } else { String::new() };
    writeln!(out, "\n{time}     {name:19} : count     distribution")?;
    let most = histogram.rows.iter().max().map_or(1, |most| (*most).max(1));
    for [from, until, count] in rows {
        let bar = "*".repeat((count * BAR / most) as usize);
        writeln!(
            out,
            "{from:10} -> {:<10} : {count:<8} |{bar:width$}|",
            until - 1,
            width = BAR as usize
        )?;
    }
    let total = histogram.sum_ns / nanos(unit);
    writeln!(
        out,
        "\navg = {} {name}, total: {total} {name}, count: {count}",
        total / count.max(1)
    )?;
    let known = PERCENTILES.into_iter().filter_map(|(name, share)| {
        Some(format!("{name} = {}", format_duration(histogram.percentile(share)?)))
    });
    writeln!(out, "{}", Vec::from_iter(known).join(", "))
}
