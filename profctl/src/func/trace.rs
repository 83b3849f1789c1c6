//! `profctl functrace`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use profiler_agent::sources::calls::Mode;
use profiler_model::text::printable;
use profiler_model::{FrameKind, Sample};

use super::session::Session;
use crate::calls::{self, Uptime};
use crate::table::{EventFormat, json_line};

const HEADING: &str = "\
#           TASK-PID     CPU#    TIMESTAMP  FUNCTION
#              | |         |         |         |
";

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    tracing: super::Flags,
    /// Print column headers
    #[arg(short = 'H', long)]
    headers: bool,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: EventFormat,
}

pub fn run(flags: &Flags) -> Result<()> {
    let (format, uptime) = (flags.format, Uptime::new());
    let print = move |sample: &Sample, out: &mut dyn Write| {
        if format == EventFormat::Json {
            let mut event = calls::event(sample);
            event["caller"] = caller(sample).into();
            return writeln!(out, "{}", json_line(&event));
        }
        let (comm, tid, cpu) =
            (printable(&sample.labels.comm), sample.labels.tid, calls::cpu(sample));
        let call = format!("{} <-{}", calls::function(sample), caller(sample));
        writeln!(out, "{comm:>16}-{tid:<7} [{cpu:03}] {}: {}", uptime.of(sample), printable(&call))
    };
    let heading = if flags.headers && format == EventFormat::Table { HEADING } else { "" };
    let session =
        Session::start(&flags.tracing, Mode::Trace, Duration::ZERO, "", heading, Box::new(print))?;
    session.map_or(Ok(()), |session| session.run(None, |_| Ok(())))
}

/// A kernel stack starts with the function itself. Of a user stack, only the caller is taken.
fn caller(sample: &Sample) -> String {
    let frames = &sample.stack.frames;
    let in_kernel = frames.first().is_some_and(|leaf| leaf.kind == FrameKind::Kernel);
    frames
        .get(usize::from(in_kernel))
        .and_then(|frame| frame.names().next())
        .unwrap_or(profiler_model::Frame::UNKNOWN.into())
        .into_owned()
}
