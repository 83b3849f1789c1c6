//! `profctl heatmap`.

use std::path::PathBuf;

use anyhow::Result;
use profiler_model::formats::heatmap_svg;
use profiler_model::views::heatmap::Heatmap;
use profiler_model::{Detail, Source};

use crate::{client, empty, notes, selection};

#[derive(clap::Args)]
pub struct Flags {
    /// Where to write the SVG; - is standard output
    #[arg(short, long, value_name = "FILE.svg")]
    output: PathBuf,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let output = flags.selection.output(&flags.output)?;
    let (input, selection) = flags.selection.open(agent)?;
    let mut map = Heatmap::default();
    input.read(&selection, Detail::Times, &mut |block| map.add(&block))?;
    if map.most() == 0 {
        return Err(empty::why(&input, &selection, &map.coverage));
    }
    notes::gaps(&input, &selection, &map.coverage);
    output.write(|out| heatmap_svg::write(&map, selection.kind, out))
}
