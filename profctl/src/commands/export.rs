//! `profctl export`.

use std::path::PathBuf;

use anyhow::Result;
use profiler_model::Presenter;
use profiler_model::formats::{Format, TimedFormat, TotalsFormat};
use profiler_model::views::top::{Grouping, Order, rows};

use crate::extract::{copy, for_pprof};
use crate::notes;
use crate::output;
use crate::{client, empty, one_of, selection, shown};

#[derive(clap::Args)]
pub struct Flags {
    /// Where to write; its name gives the format, and - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The format, whatever the name
    #[arg(long, ignore_case = true, value_parser = one_of(&Format::ALL, Format::name))]
    format: Option<Format>,
    #[command(flatten)]
    shown: shown::Flags,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let format = output::format_of(&flags.output, flags.format)?;
    let output = flags.selection.output(&flags.output)?;
    let (input, selection) = flags.selection.open(agent)?;
    let presentation = flags.shown.for_file(format);
    let totals_format = match format {
        Format::Totals(format) => format,
        Format::Timed(timed) => {
            let one_kind = flags.selection.names_a_kind() || timed != TimedFormat::Capture;
            return output.write_as(format, |out| {
                timed.write("Profile", out, |sink| {
                    let mut presenter = Presenter::new(presentation);
                    copy(&input, &selection, one_kind, &mut |block| sink(presenter.block(block)))
                })
            });
        }
    };
    let totals = match totals_format {
        TotalsFormat::Pprof if !flags.selection.names_a_kind() => {
            for_pprof(&input, &selection, presentation)?
        }
        _ => empty::some_totals(&input, &selection, totals_format.needs(), presentation)?,
    };
    let title = match &rows(&totals, Grouping::Process, Order::Own)[..] {
        _ if selection.is_long() => "Profile".into(),
        [only] => only.name.clone(),
        several => format!("{} processes", several.len()),
    };
    notes::gaps(&input, &selection, &totals.coverage);
    notes::advice(&totals);
    output.write_as(format, |out| totals_format.write(&totals, flags.shown.layout(&title), out))
}
