//! `profctl branches`.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use profiler_model::text::printable;
use profiler_model::views::branches::{Edge, Edges, function};
use profiler_model::{Branch, Detail, Sample, Source};
use serde_json::json;

use crate::table::{self, Align, Format, json_line, percent};
use crate::{Usage, client, empty, selection};

#[derive(clap::Args)]
#[command(mut_arg("input", |input| input.required(true)))]
pub struct Flags {
    /// List each sample with its branches, the latest first
    #[arg(long)]
    samples: bool,
    /// How many rows to print; 0 means all [default: 30 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS", conflicts_with = "samples")]
    rows: Option<usize>,
    #[command(flatten)]
    table: table::Flags,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let format = flags.table.format;
    ensure!(
        !flags.samples || format != Format::Csv,
        Usage("--samples has no CSV form; use --format json".into())
    );
    let (input, selection) = flags.selection.open(agent)?;
    let mut coverage = profiler_model::Coverage::default();
    let (mut edges, mut out) = (Edges::default(), BufWriter::new(io::stdout()));
    input.read(&selection, Detail::Times, &mut |block| {
        edges.add(&block);
        coverage.add(&block.coverage);
        let mut listed = block.samples.iter().filter(|_| flags.samples && edges.branches > 0);
        Ok(listed.try_for_each(|sample| write_sample(sample, format, &mut out))?)
    })?;
    out.flush()?;
    if edges.samples == 0 {
        return Err(empty::why(&input, &selection, &coverage));
    }
    ensure!(
        edges.branches > 0,
        "none of the {} samples has a branch stack; record with `perf record -j any_call,any_ret`, or `profctl record --branches`",
        edges.samples
    );
    if flags.samples { Ok(()) } else { print(&edges, flags.table.row_limit(flags.rows), format) }
}

fn write_sample(sample: &Sample, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let (labels, sampled) = (
        &sample.labels,
        sample
            .stack
            .frames
            .first()
            .map_or(profiler_model::Frame::UNKNOWN.into(), |leaf| function(leaf)),
    );
    if format == Format::Json {
        let branch = |Branch { from, to, mispredicted, cycles }: &Branch| json!({"from": function(from), "to": function(to), "mispredicted": mispredicted, "cycles": cycles});
        let branches = Vec::from_iter(sample.branches().iter().map(branch));
        let line = json!({"time": sample.time, "pid": labels.pid, "tid": labels.tid, "comm": &*labels.comm, "function": sampled, "branches": branches});
        return writeln!(out, "{}", json_line(&line));
    }
    let time = sample.time.map_or(String::new(), |time| time.local("%T%.6f "));
    writeln!(
        out,
        "{time}{} {}/{} in {}",
        printable(&labels.comm),
        labels.pid,
        labels.tid,
        printable(&sampled)
    )?;
    for Branch { from, to, mispredicted, .. } in sample.branches() {
        let mark = if *mispredicted { "  (mispredicted)" } else { "" };
        writeln!(out, "    {} -> {}{mark}", printable(&function(from)), printable(&function(to)))?;
    }
    Ok(())
}

fn print(edges: &Edges, most: usize, format: Format) -> Result<()> {
    let rows = edges.ranked().into_iter().take(most);
    match format {
        Format::Json => {
            let row = |Edge { from, to, count, mispredicted }| json!({"from": from, "to": to, "count": count, "mispredicted": mispredicted});
            table::print_json(
                &json!({"samples": edges.samples, "branches": edges.branches, "rows": Vec::from_iter(rows.map(row))}),
            )
        }
        Format::Csv => {
            let cells = |edge: Edge| {
                [edge.from, edge.to, edge.count.to_string(), edge.mispredicted.to_string()]
            };
            table::print_csv(["from", "to", "count", "mispredicted"], rows.map(cells))
        }
        Format::Table => {
            writeln!(io::stdout(), "{} branches in {} samples.\n", edges.branches, edges.samples)?;
            let header = ["SHARE", "COUNT", "MISPREDICTED", "FROM -> TO"].map(String::from);
            let cells = |Edge { from, to, count, mispredicted }| {
                [
                    percent(count, edges.branches),
                    count.to_string(),
                    mispredicted.to_string(),
                    format!("{from} -> {to}"),
                ]
            };
            table::print_columns(Align::Right, [header].into_iter().chain(rows.map(cells)))
        }
    }
}
