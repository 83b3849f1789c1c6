//! Interactive flame graphs.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::folded::{self, Measure};
use crate::text::printable;
use crate::time::format_duration;
use crate::views::diff::changes;
use crate::views::top::{Grouping, Order};
use crate::{FrameKind, Labels, Stack, Totals};

/// What a flame graph has besides its stacks.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub title: &'a str,
    /// Whether a process is split by the names of its threads.
    pub by_thread: bool,
}

impl Layout<'_> {
    fn fold(self, totals: &Totals, measure: Measure) -> BTreeMap<String, u64> {
        let root = |labels: &Labels| {
            Vec::from_iter(labels.roots(self.by_thread).map(folded::field)).join(";")
        };
        folded::fold_as(totals, measure, root)
    }
}

pub fn write(totals: &Totals, layout: Layout, out: &mut dyn Write) -> Result<()> {
    ensure!(!totals.is_empty(), "there are no samples to draw");
    let stacks = layout.fold(totals, Measure::of(totals));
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
    let mut options = options(layout.title, subtitle(totals));
    options.palette_map = Some(&mut palette);
    options.count_name = Measure::of(totals).name().into();
    draw(&stacks, options, out)
}

/// The shape of `after`. A function is red if its time with its callees grew, and blue if that shrank.
pub fn write_difference(
    before: &Totals,
    scale: f64,
    after: &Totals,
    layout: Layout,
    out: &mut dyn Write,
) -> Result<()> {
    const UNCHANGED: Color = Color { r: 225, g: 225, b: 225 };
    let measure =
        if after.coverage.event.is_empty() { Measure::Microseconds } else { Measure::of(after) };
    let (stacks, mut palette) = (layout.fold(after, measure), PaletteMap::default());
    for name in stacks.keys().flat_map(|stack| stack.split(';')).chain([""]) {
        palette.insert(name, UNCHANGED);
    }
    for change in changes([before, after], scale, Grouping::Function, Order::Total) {
        let [was, is] = change.total.amounts.map(|nanos| nanos as f64);
        let pale = (215.0 - 115.0 * (is - was).abs() / is.max(was)) as u8;
        let colour = if is > was {
            Color { r: 255, g: pale, b: pale }
        } else {
            Color { r: pale, g: pale, b: 255 }
        };
        if change.total.is_real {
            palette.insert(folded::marked(&folded::field(&change.name), change.in_kernel), colour);
        }
    }
    let legend = "With their callees, red functions have grown and blue ones have shrunk.";
    let mut options = options(layout.title, format!("{}. {legend}", after.describe()));
    options.palette_map = Some(&mut palette);
    options.count_name = measure.name().into();
    draw(&stacks, options, out)
}

fn draw(stacks: &BTreeMap<String, u64>, mut options: Options, out: &mut dyn Write) -> Result<()> {
    let lines: Vec<_> = stacks.iter().map(|(stack, count)| format!("{stack} {count}")).collect();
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
    text + if totals.coverage.counts_bytes() { "." } else { ". Kernel frames are blue." }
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
