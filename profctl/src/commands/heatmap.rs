//! `profctl heatmap`.

use std::path::PathBuf;

use anyhow::Result;
use profiler_model::formats::{heatmap_svg, heatmap_text};
use profiler_model::views::heatmap::Heatmap;
use profiler_model::{Detail, Source};

use crate::{client, empty, notes, selection};

const USUAL_WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Flags {
    /// Where to write the SVG; - is standard output [default: draw it in the terminal]
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let output = flags.output.as_deref().map(|path| flags.selection.output(path)).transpose()?;
    let (input, selection) = flags.selection.open(agent)?;
    let mut map = Heatmap::default();
    // A long timeline is no finer than the blocks that it is stored in.
    let detail = if selection.is_long() { Detail::Times } else { Detail::Timeline };
    input.read(&selection, detail, &mut |block| map.add(&block))?;
    if map.most() == 0 {
        return Err(empty::why(&input, &selection, &map.coverage));
    }
    notes::gaps(&input, &selection, &map.coverage);
    let Some(output) = output else {
        let width =
            ratatui::crossterm::terminal::size().map_or(USUAL_WIDTH, |(columns, _)| columns.into());
        return heatmap_text::write(&map, selection.kind, width, &mut std::io::stdout());
    };
    output.write(|out| heatmap_svg::write(&map, selection.kind, out))
}
