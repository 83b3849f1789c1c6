//! `profctl export`.

use std::path::PathBuf;

use anyhow::Result;
use profiler_model::formats::Format;
use profiler_model::views::top::{Grouping, Order, rows};

use crate::output::Output;
use crate::{client, one_of, selection};

#[derive(clap::Args)]
pub struct Flags {
    /// Where to write; its name gives the format, and - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The format, whatever the name
    #[arg(long, ignore_case = true, value_parser = one_of(&Format::ALL, Format::name))]
    format: Option<Format>,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let selection = flags.selection.selection()?;
    let output = Output::open(&flags.output, flags.format, crate::record::sudo_caller().as_ref())?;
    let totals = selection::totals(&agent.connect()?, &selection)?;
    let title = match &rows(&totals, Grouping::Process, Order::Own)[..] {
        [only] => only.name.clone(),
        several => format!("{} processes", several.len()),
    };
    selection::advise(&totals);
    output.write(&totals, &title)
}
