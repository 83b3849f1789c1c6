//! Stalls as a table for people.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use profiler_model::Stack;
use profiler_model::text::printable;
use profiler_model::time::format_duration;
use profiler_model::views::site::purpose;
use profiler_model::views::stalls::Row;

use crate::{calls, table};

/// A longer name of a function pushes only its own row's last cell to the right.
const MAX_PADDING: usize = 40;

fn cells(row: &Row) -> [String; 6] {
    let (labels, others) = (&row.lead.labels, row.pids().len() - 1);
    let others = if others > 0 { format!(" +{others}") } else { String::new() };
    [
        table::moment(row.range.start),
        format_duration(row.length()),
        format!("{} ({}){others}", labels.process_name(), labels.pid),
        row.tids().len().to_string(),
        purpose(&row.lead.stack).into_owned(),
        row.why(),
    ]
    .map(|cell| printable(&cell).into_owned())
}

pub fn print(rows: &[Row], with_stacks: bool) -> Result<()> {
    let header = ["WHEN", "LENGTH", "PROCESS", "THREADS", "IN", "WHY"].map(String::from);
    let lines = Vec::from_iter(rows.iter().map(cells));
    let [a, b, c, d, e] = std::array::from_fn(|column| {
        let widths = lines.iter().chain([&header]).map(|line| line[column].chars().count());
        widths.max().unwrap_or(0).min(MAX_PADDING)
    });
    let text = |[when, length, process, threads, function, why]: &[String; 6]| {
        format!("{when:a$}  {length:>b$}  {process:c$}  {threads:>d$}  {function:e$}  {why}")
    };
    let mut out = BufWriter::new(io::stdout());
    if !rows.is_empty() {
        writeln!(out, "{}", text(&header))?;
    }
    for (row, line) in rows.iter().zip(&lines) {
        writeln!(out, "{}", text(line))?;
        if with_stacks {
            write_stacks(row, &mut out)?;
        }
    }
    Ok(out.flush()?)
}

fn write_stacks(Row { lead, .. }: &Row, out: &mut dyn Write) -> io::Result<()> {
    let mut write = |title: String, stack: &Stack| {
        writeln!(out, "    {}:", printable(&title))?;
        calls::write_stack(stack, out)
    };
    write(format!("{} ({}) was held up in", lead.labels.comm, lead.labels.tid), &lead.stack)?;
    let Some(culprit) = &lead.stall.culprit else { return Ok(()) };
    let name = format!("{} ({})", culprit.labels.comm, culprit.labels.tid);
    if let Some((_, stack)) = &lead.stall.activity {
        write(format!("Meanwhile {name} was in"), stack)?;
    }
    let role = if lead.stall.cause.is_wait() { "ended the wait in" } else { "had the CPU in" };
    culprit.stack.iter().try_for_each(|stack| write(format!("{name} {role}"), stack))
}
