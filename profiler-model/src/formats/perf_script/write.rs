//! Samples to lines, in the form that FlameScope and the stack collapsers all read.

use std::io::Write;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::formats::{NO_TIMES, folded};
use crate::text::printable;
use crate::{Coverage, Frame, FrameKind, Interned, Kind, Sample, Sink, Stack};

/// A wait that was kept in place of several is written once for each, up to this many times.
const MAX_COPIES: u64 = 1 << 16;

/// `blocks` hands all that goes into the file to the sink that it is given.
pub fn write(out: &mut dyn Write, blocks: impl FnOnce(Sink) -> Result<()>) -> Result<()> {
    let (mut known, mut stated_period) = (FxHashMap::<Interned<Frame>, String>::default(), None);
    blocks(&mut |block| {
        let Coverage { period_ns, event, .. } = &block.coverage;
        // Collapsers weigh by a period if each line has one. With it up here, they count samples.
        if stated_period.is_none() && event.is_empty() && *period_ns > 0 {
            writeln!(
                out,
                "# event : name = cpu-clock, {{ sample_period, sample_freq }} = {period_ns}"
            )?;
            stated_period = Some(*period_ns);
        }
        for sample in &block.samples {
            let (name, period) = match (sample.kind, &**event) {
                (Kind::Cpu, "") => (
                    "cpu-clock",
                    Some(sample.weight.nanos).filter(|period| Some(*period) != stated_period),
                ),
                (Kind::Cpu, Coverage::SAMPLES) => (Coverage::SAMPLES, None),
                (Kind::Cpu, event) => (event, Some(sample.weight.nanos)),
                (kind, _) => (kind.name(), Some(sample.weight.nanos)),
            };
            // The format has no counts, and one line with the time of several waits would be a long wait.
            let count = if sample.kind == Kind::Cpu { 1 } else { sample.weight.count };
            let copies = count.clamp(1, MAX_COPIES);
            for _ in 0..copies {
                heading(sample, name, period.map(|nanos| nanos / copies), out)?;
                for frame in &sample.stack.frames {
                    out.write_all(
                        known.entry(frame.clone()).or_insert_with(|| lines(frame)).as_bytes(),
                    )?;
                }
                if sample.stack.outcome.is_incomplete() {
                    writeln!(out, "\t{:16x} {} ([unknown])", 0, Stack::INCOMPLETE)?;
                }
                writeln!(out)?;
            }
        }
        Ok(())
    })
}

fn heading(sample: &Sample, event: &str, period: Option<u64>, out: &mut dyn Write) -> Result<()> {
    let micros = sample.time.context(NO_TIMES)?.0 / 1000;
    let comm = folded::field(&sample.labels.comm);
    // Readers take a line that starts with this sign for a comment.
    let indent = if comm.starts_with('#') { " " } else { "" };
    let period = period.map_or(String::new(), |period| format!("{period:10} "));
    let (pid, tid, event) =
        (sample.labels.pid, sample.labels.tid, printable(event).replace(' ', "_"));
    Ok(writeln!(
        out,
        "{indent}{comm} {pid}/{tid} {}.{:06}: {period}{event}: ",
        micros / 1_000_000,
        micros % 1_000_000
    )?)
}

fn lines(frame: &Frame) -> String {
    let module = match &frame.module {
        _ if frame.kind == FrameKind::Kernel => "[kernel.kallsyms]".into(),
        // Readers take the last space for the start of the module, and square brackets for the kernel.
        Some(module) if !module.path.is_empty() => {
            printable(module.path.trim_matches(['[', ']'])).replace([' ', '(', ')'], "_")
        }
        _ => "[unknown]".into(),
    };
    let line = |name: std::borrow::Cow<str>| {
        // Readers cut off one offset, and that in `file+0x1f` is a part of the name.
        let offset = if name.contains("+0x") { "+0x0" } else { "" };
        format!("\t{:16x} {}{offset} ({module})\n", frame.address, printable(&name))
    };
    frame.names().map(line).collect()
}
