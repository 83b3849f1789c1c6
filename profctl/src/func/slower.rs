//! `profctl funcslower`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use profiler_agent::sources::calls::Mode;
use profiler_model::Sample;
use profiler_model::text::printable;
use profiler_model::time::parse_duration;

use super::session::Session;
use crate::calls::{self, Uptime};
use crate::table::{EventFormat, json_line};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    tracing: super::Flags,
    /// Show calls that take at least this long: microseconds, or with a unit as in 10ms
    #[arg(index = 2, value_parser = parse_latency)]
    latency: Duration,
    #[command(flatten)]
    columns: Columns,
    /// The same as -HPt
    #[arg(short)]
    all: bool,
    /// Print column headers
    #[arg(short = 'H', long)]
    headers: bool,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: EventFormat,
}

#[derive(clap::Args, Clone, Copy)]
struct Columns {
    /// Measure on-CPU time only
    #[arg(short = 'C', short_alias = 'c', long)]
    on_cpu: bool,
    /// Show the thread's name and id
    #[arg(short = 'P', long)]
    process: bool,
    /// Show when each call returned, in seconds since boot
    #[arg(short, long)]
    timestamps: bool,
    /// Show how much of each call was on and off the CPU
    #[arg(long)]
    split: bool,
    /// Show each call's kernel and user stack
    #[arg(long)]
    stacks: bool,
}

fn parse_latency(text: &str) -> Result<Duration> {
    let is_bare = text.trim().parse::<f64>().is_ok();
    parse_duration(&format!("{text}{}", if is_bare { "us" } else { "" }))
}

pub fn run(flags: &Flags) -> Result<()> {
    let Flags { all, latency, format, columns, .. } = *flags;
    let columns = Columns {
        process: columns.process || all,
        timestamps: columns.timestamps || all,
        ..columns
    };
    let mode =
        Mode::Slow { stacks: columns.stacks, split: columns.split, on_cpu_only: columns.on_cpu };
    let heading = if (flags.headers || all) && format == EventFormat::Table {
        columns.heading()
    } else {
        String::new()
    };
    let uptime = Uptime::new();
    let print = move |sample: &Sample, out: &mut dyn Write| match format {
        EventFormat::Table => columns.write(sample, &uptime, out),
        EventFormat::Json => {
            writeln!(out, "{}", json_line(&calls::timed_event(sample, columns.stacks)))
        }
    };
    let condition = format!(" slower than {} us", latency.as_nanos() as f64 / 1e3);
    let Some(session) =
        Session::start(&flags.tracing, mode, latency, &condition, &heading, Box::new(print))?
    else {
        return Ok(());
    };
    session.run(None, |tracer| {
        let totals = tracer.totals()?;
        let fast = totals.timed.saturating_sub(totals.slow);
        eprintln!("{} calls timed: {} sent from the kernel, and {fast} under the threshold dropped there.", totals.timed, totals.slow);
        Ok(())
    })
}

impl Columns {
    fn heading(self) -> String {
        let line = |[time, cpu, task, duration, split, function]: [&str; 6]| {
            let shown = |wanted, text| if wanted { text } else { "" };
            format!(
                "#{}{cpu}{}{duration}{}{function}\n",
                shown(self.timestamps, time),
                shown(self.process, task),
                shown(self.split, split)
            )
        };
        line([
            "     TIME       ",
            " CPU",
            "  TASK/PID       ",
            "  DURATION      ",
            "  ON-CPU         OFF-CPU      ",
            "  FUNCTION CALLS",
        ]) + &line([
            "      |         ",
            " |  ",
            "  |    |         ",
            "   |   |        ",
            "   |              |           ",
            "   |   |",
        ])
    }

    /// The line of ftrace's function graph for a return.
    fn write(self, sample: &Sample, uptime: &Uptime, out: &mut dyn Write) -> io::Result<()> {
        if self.timestamps {
            write!(out, "{} |  ", uptime.of(sample))?;
        }
        write!(out, "{:2}) ", calls::cpu(sample))?;
        if self.process {
            write!(
                out,
                "{:^14} | ",
                format!("{}-{}", printable(&sample.labels.comm), sample.labels.tid)
            )?;
        }
        let split = calls::split(sample);
        let nanos = split.filter(|_| self.on_cpu).map_or(sample.weight.nanos, |(on_cpu, _)| on_cpu);
        write!(out, "{} {} |  ", mark(nanos), microseconds(nanos))?;
        match split {
            _ if !self.split => {}
            Some((on_cpu, off_cpu)) => {
                write!(out, "{} |  {} |  ", microseconds(on_cpu), microseconds(off_cpu))?
            }
            None => write!(out, "{0:11} |  {0:11} |  ", "-")?,
        }
        writeln!(out, "}} /* {} */", printable(calls::function(sample)))?;
        if self.stacks { calls::write_stack(&sample.stack, out) } else { Ok(()) }
    }
}

/// ftrace's sign for each power of ten from 10 us.
fn mark(nanos: u64) -> char {
    let signs = (4..).map(|power| 10u64.pow(power)).zip(['+', '!', '#', '*', '@', '$']).take(6);
    signs.take_while(|(limit, _)| nanos > *limit).last().map_or(' ', |(_, sign)| sign)
}

/// Seven digits, as ftrace prints them, and more if the whole part needs them.
fn microseconds(nanos: u64) -> String {
    let whole = (nanos / 1000).to_string();
    let fraction = format!(".{:03}", nanos % 1000);
    let fraction =
        if whole.len() < 7 { &fraction[..fraction.len().min(8 - whole.len())] } else { "" };
    format!("{:11}", format!("{whole}{fraction} us"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_ftrace_writes_them() {
        let written = [512, 8_147_120, 12_202_939, 2_000_147_000]
            .map(|nanos| format!("{} {}", mark(nanos), microseconds(nanos)));
        assert_eq!(written, ["  0.512 us   ", "# 8147.120 us", "* 12202.93 us", "$ 2000147 us "]);
    }

    #[test]
    fn a_bare_latency_is_in_microseconds() {
        assert_eq!(
            ["10000", "10ms", "0.01s"].map(|text| parse_latency(text).unwrap()),
            [Duration::from_millis(10); 3]
        );
    }
}
