//! Interactive flame graphs.

use std::hash::BuildHasher;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::folded;
use crate::text::printable;
use crate::time::format_duration;
use crate::{FrameKind, Stack, Totals};

pub fn write(totals: &Totals, title: &str, out: &mut dyn Write) -> Result<()> {
    ensure!(!totals.is_empty(), "there are no samples to draw");
    let stacks = folded::fold(totals);
    let mut palette = PaletteMap::default();
    // The frame at the bottom, for all samples, has no name.
    for name in stacks.keys().flat_map(|stack| stack.split(';')).chain([""]) {
        if palette.get(name).is_none() {
            palette.insert(name, colour(name));
        }
    }
    let frames: FxHashSet<_> = totals.iter().flat_map(|((_, _, stack), _)| &stack.frames).collect();
    let in_runtimes =
        frames.iter().filter(|frame| matches!(frame.kind, FrameKind::Jit | FrameKind::Interpreted));
    for name in in_runtimes.flat_map(|frame| &frame.lines).map(|line| folded::field(&line.function))
    {
        palette.insert(&name, Color { r: 120 + shade(&name), g: 205, b: 110 + shade(&name) / 2 });
    }
    let mut options = options(title, subtitle(totals));
    options.palette_map = Some(&mut palette);
    if folded::counts_time(totals) {
        options.count_name = "us".into();
    }
    let lines: Vec<_> = stacks.iter().map(|(stack, count)| format!("{stack} {count}")).collect();
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}

/// The shape of `after`, red where a function's own time grew and blue where it shrank.
pub fn write_difference(
    before: &Totals,
    scale: f64,
    after: &Totals,
    title: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let is_time = after.coverage.event.is_empty();
    let before = folded::fold_as(before, is_time);
    let line = |(stack, micros): (String, u64)| {
        format!("{stack} {:.0} {micros}", before.get(&stack).map_or(0.0, |was| *was as f64 * scale))
    };
    let lines = Vec::from_iter(folded::fold_as(after, is_time).into_iter().map(line));
    let mut options =
        options(title, format!("{}. Red has grown, and blue has shrunk.", after.describe()));
    options.count_name = if is_time { "us" } else { "samples" }.into();
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}

fn options<'a>(title: &str, subtitle: String) -> Options<'a> {
    let mut options = Options::default();
    options.title = printable(title).into_owned();
    options.subtitle = Some(subtitle);
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 250, b: 248 }));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.min_width = 0.02;
    options
}

fn subtitle(totals: &Totals) -> String {
    let mut text = totals.describe();
    if let Some(range) = &totals.coverage.range {
        let length = format_duration(totals.coverage.covered_ns);
        text += &format!(" in {length} from {}", range.start.local("%F %T %Z"));
    }
    text + ". Kernel frames are blue."
}

/// The shade follows from the name, so a function looks the same in every graph.
fn shade(name: &str) -> u8 {
    (FxBuildHasher.hash_one(name) % 64) as u8
}

fn colour(name: &str) -> Color {
    let shade = shade(name);
    if name == Stack::INCOMPLETE || name == crate::Frame::UNKNOWN || name.is_empty() {
        Color { r: 200, g: 200, b: 200 }
    } else if name == Stack::ASLEEP {
        Color { r: 180, g: 165, b: 225 }
    } else if name == Stack::RUNNABLE {
        Color { r: 235, g: 130, b: 170 }
    } else if name.ends_with(folded::KERNEL_SUFFIX) {
        Color { r: 110 + shade, g: 170 + shade / 2, b: 235 }
    } else {
        Color { r: 245, g: 130 + shade + shade / 2, b: 70 + shade / 2 }
    }
}
