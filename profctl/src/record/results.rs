//! What `profctl record` prints and writes once it has its samples.

use anyhow::Result;
use profiler_agent::pipeline::{SKIPPED_PROBE, Statistics, TABLE_FULL};
use profiler_model::formats::{Format, TimedFormat, TotalsFormat};
use profiler_model::{Block, Kind, Presenter, Totals};

use super::{Flags, memory};
use crate::output::Output;
use crate::table::percent;

/// The one format that holds stalls.
pub const CAPTURE: Format = Format::Timed(TimedFormat::Capture);

/// A stall repeats time that the waits and the CPU samples already have.
pub fn without_stalls(block: &Block) -> Block {
    let mut block = block.clone();
    block.samples.retain(|sample| sample.kind != Kind::Stall);
    block
}

pub fn summary(totals: &Totals, statistics: &Statistics) -> String {
    let walks = statistics.walks_in_kernel + statistics.walks_in_agent;
    let incomplete = statistics.outcomes.iter().filter(|(outcome, _)| outcome.is_incomplete());
    let whole = walks.saturating_sub(incomplete.clone().map(|(_, count)| count).sum());
    let reasons: String =
        incomplete.map(|(outcome, count)| format!(", {count} {}", outcome.code())).collect();
    let mut text = format!(
        "{}. User stacks: {} whole{reasons}; {} walked in BPF.",
        totals.describe(),
        percent(whole, walks),
        percent(statistics.walks_in_kernel, walks),
    );
    for (reason, count) in &statistics.lost {
        let advice = if reason.ends_with(TABLE_FULL) {
            ", so less is shown as in use than there is; raise --sample-bytes or --max-blocks"
        } else if reason.ends_with(SKIPPED_PROBE) {
            ", because the kernel did not run the probe at one end of a wait"
        } else if totals.coverage.counts_bytes() {
            ", so too little is shown; raise --sample-bytes"
        } else {
            "; lower -F, raise --min-wait, or profile fewer processes"
        };
        text += &format!("\nLost {count} samples ({reason}){advice}.");
    }
    text
}

pub fn write(
    flags: &Flags,
    outputs: Vec<(Format, Output)>,
    totals: &Totals,
    blocks: &[Block],
) -> Result<()> {
    // One output that fails must not cost the others.
    let written: Vec<_> = outputs
        .into_iter()
        .map(|(format, output)| {
            let presentation = flags.shown.for_file(format);
            if format == Format::Totals(TotalsFormat::Svg) && memory::shown_in(TotalsFormat::Svg, totals).is_empty() {
                eprintln!("profctl: there is nothing to draw; for all that was allocated, write a capture and use --kind allocations");
                return Ok(());
            }
            output.write_as(format, |out| match format {
                Format::Totals(format) => format.write(
                    &presentation.apply(&memory::shown_in(format, totals)),
                    flags.shown.layout(&flags.title()),
                    out,
                ),
                Format::Timed(timed) => timed.write(&flags.title(), out, |sink| {
                    let mut presenter = Presenter::new(presentation);
                    blocks
                        .iter()
                        .map(if format == CAPTURE { Block::clone } else { without_stalls })
                        .try_for_each(|block| sink(presenter.block(block)))
                }),
            })
        })
        .collect();
    written.into_iter().collect()
}
