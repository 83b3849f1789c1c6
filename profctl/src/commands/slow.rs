//! `profctl slow`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use profiler_model::text::printable;
use profiler_model::time::format_duration;
use profiler_model::{Coverage, Detail, Kind, Sample, Selection, Source};

use crate::table::{EventFormat, json_line};
use crate::{calls, client, empty, notes, selection};

#[derive(clap::Args)]
#[command(mut_arg("kind", |kind| kind.hide(true)))]
pub struct Flags {
    /// Show each call's stack. JSON always has it
    #[arg(long)]
    stacks: bool,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: EventFormat,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    flags.selection.refuse_kind("slow shows only calls")?;
    let (input, selection) = flags.selection.open(agent)?;
    let selection = Selection { kind: Kind::Call, ..selection };
    let mut out = BufWriter::new(io::stdout());
    let (mut coverage, mut count) = (Coverage::default(), 0);
    input.read(&selection, Detail::Times, &mut |block| {
        coverage.add(&block.coverage);
        for sample in &block.samples {
            match flags.format {
                EventFormat::Json => {
                    writeln!(out, "{}", json_line(&calls::timed_event(sample, true)))?
                }
                EventFormat::Table => write_row(sample, count == 0, flags.stacks, &mut out)?,
            }
            count += 1;
        }
        Ok(())
    })?;
    out.flush()?;
    notes::gaps(&input, &selection, &coverage);
    if count == 0 {
        input.require_recorded(Kind::Call)?;
        if let Some(mistake) = empty::mistaken_selector(&input, &selection)? {
            eprintln!("profctl: {}", printable(&mistake));
        }
        eprintln!(
            "No slow calls in the {} that were covered; widen --since, or see the rules in `profctl status`.",
            format_duration(coverage.covered_ns)
        );
    }
    for (reason, count) in &coverage.lost {
        eprintln!(
            "Lost {count} calls ({}); raise the rule's threshold or its max_per_second.",
            printable(reason)
        );
    }
    Ok(())
}

fn write_row(
    sample: &Sample,
    is_first: bool,
    with_stack: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut line = |[time, duration, on_cpu, pid, comm, function]: [&str; 6]| {
        writeln!(
            out,
            "{time:23}  {duration:>9}  {on_cpu:>9}  {pid:>7}  {:15}  {}",
            printable(comm),
            printable(function)
        )
    };
    if is_first {
        line(["RETURNED", "DURATION", "ON-CPU", "PID", "COMM", "FUNCTION"])?;
    }
    let time = sample.time.map(|time| time.local("%F %T%.3f")).unwrap_or_default();
    let on_cpu = calls::split(sample).map_or("-".into(), |(on_cpu, _)| format_duration(on_cpu));
    line([
        &time,
        &format_duration(sample.weight.nanos),
        &on_cpu,
        &sample.labels.pid.to_string(),
        &sample.labels.comm,
        calls::function(sample),
    ])?;
    if with_stack { calls::write_stack(&sample.stack, out) } else { Ok(()) }
}
