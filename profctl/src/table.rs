//! Prints results as a table, as JSON or as CSV.

use std::io::{self, Write};

use anyhow::Result;
use profiler_model::text::{printable, spreadsheet_cell};
use profiler_model::time::UnixNanos;
use profiler_model::views::top::Grouping;
use profiler_model::{Coverage, Kind};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

/// For the commands that have no CSV.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum EventFormat {
    Table,
    Json,
}

#[derive(clap::Args)]
#[group(id = "table")]
pub struct Flags {
    /// How to print the result
    #[arg(long, default_value = "table", ignore_case = true)]
    pub format: Format,
}

impl Flags {
    /// Scripts get rows of functions, whatever the kind.
    pub fn default_grouping(&self, kind: Kind) -> Grouping {
        if self.format == Format::Table { Grouping::for_people(kind) } else { Grouping::Function }
    }

    /// Without `-n` a table is kept short.
    pub fn row_limit(&self, asked: Option<usize>) -> usize {
        row_limit(asked, (self.format == Format::Table).then_some(30))
    }
}

/// From `-n`, where 0 means all, or else from `usual`.
pub fn row_limit(asked: Option<usize>, usual: Option<usize>) -> usize {
    asked.or(usual).filter(|rows| *rows > 0).unwrap_or(usize::MAX)
}

pub fn print_json(value: &Value) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", json_line(value))?)
}

/// A name carries its unit, and a recording of memory weighs bytes.
pub fn weight_name(name: &str, coverage: &Coverage) -> String {
    let is_weight = name.ends_with("self_ns") || name.ends_with("total_ns");
    if is_weight && coverage.counts_bytes() { name.replace("_ns", "_bytes") } else { name.into() }
}

/// Applies [`weight_name`] to every key.
pub fn with_weight_names(value: Value, coverage: &Coverage) -> Value {
    let renamed = |value| with_weight_names(value, coverage);
    match value {
        Value::Array(items) => items.into_iter().map(renamed).collect(),
        Value::Object(members) => members
            .into_iter()
            .map(|(key, value)| (weight_name(&key, coverage), renamed(value)))
            .collect(),
        plain => plain,
    }
}

pub fn json_line(value: &Value) -> String {
    // serde_json escapes the first 32 control characters, but a terminal also acts on later ones.
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character {
            '\x7f'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

pub fn print_csv<const N: usize>(
    header: [impl AsRef<[u8]>; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(header)?;
    for row in rows {
        csv.write_record(row.map(|cell| spreadsheet_cell(&cell)))?;
    }
    Ok(io::stdout().write_all(&csv.into_inner()?)?)
}

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// The last column is not padded, since it holds names of any length.
pub fn print_columns<const N: usize>(
    align: Align,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows = Vec::from_iter(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let mut out = io::BufWriter::new(io::stdout());
    for row in &rows {
        for (cell, width) in row.iter().map(|cell| printable(cell)).zip(widths).take(N - 1) {
            match align {
                Align::Left => write!(out, "{cell:width$}  "),
                Align::Right => write!(out, "{cell:>width$}  "),
            }?;
        }
        writeln!(out, "{}", printable(&row[N - 1]))?;
    }
    Ok(out.flush()?)
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// To the millisecond, and with the date unless that is today's.
pub fn moment(time: UnixNanos) -> String {
    let is_today = time.local("%F") == UnixNanos::now().local("%F");
    time.local(if is_today { "%T%.3f" } else { "%F %T%.3f" })
}
