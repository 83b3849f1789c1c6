//! Folded stacks: `comm;root;...;leaf COUNT`.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::intake::Intake;
use super::lines;
use crate::text::printable;
use crate::*;

pub(super) const KERNEL_SUFFIX: &str = "_[k]";

/// A function's name, marked if it is the kernel's.
pub fn marked(name: &str, in_kernel: bool) -> String {
    format!("{name}{}", if in_kernel { KERNEL_SUFFIX } else { "" })
}

pub fn write(totals: &Totals, out: &mut dyn Write) -> Result<()> {
    for (stack, count) in fold(totals) {
        writeln!(out, "{stack} {count}")?;
    }
    Ok(())
}

/// The stack and its count. Some tools write fractions.
pub(super) fn split(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    let is_number = count.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let count = count.parse().ok().or_else(|| Some(count.parse::<f64>().ok()?.round() as u64))?;
    (is_number && !stack.trim().is_empty()).then_some((stack.trim(), count))
}

pub fn read(input: &mut dyn BufRead, intake: &mut Intake) -> Result<()> {
    let (mut dictionary, mut known) =
        (Dictionary::default(), foldhash::HashMap::<String, Interned<Frame>>::default());
    intake.coverage.event = Coverage::SAMPLES.into();
    lines::for_each(input, |number, bytes| {
        let line = String::from_utf8_lossy(bytes);
        if line.is_empty() || line == "#" || line.starts_with("# ") {
            return Ok(());
        }
        // A small fraction must not vanish without a word.
        let Some((stack, count)) =
            split(&line).filter(|(_, count)| *count > 0 || line.ends_with(" 0"))
        else {
            intake.skip(number, bytes);
            return Ok(());
        };
        let mut fields = stack.split(';');
        let labels = Labels {
            comm: dictionary.text(fields.next().unwrap_or_default()),
            ..Labels::default()
        };
        let mut frames = Vec::from_iter(fields.rev().map(|field| match known.get(field) {
            Some(frame) => frame.clone(),
            None => known.entry(field.into()).or_insert(frame(field, &mut dictionary)).clone(),
        }));
        let stack = dictionary.stack(Stack::from_names(&mut frames));
        intake.push(Sample::new(dictionary.labels(labels), stack, Weight { count, nanos: count }))
    })
}

fn frame(field: &str, dictionary: &mut Dictionary) -> Interned<Frame> {
    let (name, kind) = field
        .strip_suffix(KERNEL_SUFFIX)
        .map_or((field, FrameKind::Native), |name| (name, FrameKind::Kernel));
    let lines = [Line { function: dictionary.text(name), ..Line::default() }].into();
    dictionary.frame(Frame { kind, module: None, address: 0, into_function: 0, lines })
}

/// What the number at the end of a line counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Samples,
    Microseconds,
    Bytes,
}

impl Measure {
    /// Waits differ in length, so their number would say little, and CPU samples beside them must be in
    /// the same unit.
    pub fn of(totals: &Totals) -> Self {
        match () {
            () if totals.coverage.counts_bytes() => Self::Bytes,
            () if totals.iter().any(|((kind, ..), _)| *kind != Kind::Cpu) => Self::Microseconds,
            () => Self::Samples,
        }
    }

    pub fn name(self) -> &'static str {
        ["samples", "us", "bytes"][self as usize]
    }
}

pub fn fold(totals: &Totals) -> BTreeMap<String, u64> {
    fold_as(totals, Measure::of(totals), |labels| field(&labels.comm))
}

/// `root` gives the first fields of a line, which may be none.
pub(super) fn fold_as(
    totals: &Totals,
    measure: Measure,
    root: impl Fn(&Labels) -> String,
) -> BTreeMap<String, u64> {
    let mut frames = FxHashMap::default();
    let mut counts = BTreeMap::new();
    for ((_, labels, stack), weight) in totals.iter() {
        let mut line = root(labels);
        // Readers take a line that starts like this for a comment.
        if line.starts_with("# ") {
            line.replace_range(1..2, "_");
        }
        if stack.outcome.is_incomplete() {
            line.extend([";", Stack::INCOMPLETE]);
        }
        for frame in stack.frames.iter().rev() {
            line += frames.entry(frame).or_insert_with(|| fields(frame)).as_str();
        }
        if line.starts_with(';') {
            line.remove(0);
        }
        let count: &mut u64 = counts.entry(line).or_default();
        *count = count.saturating_add(if measure == Measure::Samples {
            weight.count
        } else {
            weight.nanos
        });
    }
    if measure == Measure::Microseconds {
        counts.values_mut().for_each(|nanos| *nanos = nanos.saturating_add(500) / 1000);
    }
    counts.retain(|_, count| *count > 0);
    counts
}

fn fields(frame: &Frame) -> String {
    let suffix = if frame.kind == FrameKind::Kernel { KERNEL_SUFFIX } else { "" };
    frame.names().rev().map(|name| format!(";{}{suffix}", field(&name))).collect()
}

/// The format has no quoting. A `;` would split the name, and a number after a space would be
/// read as the first count of a difference.
pub(super) fn field(name: &str) -> String {
    let name = printable(name.trim()).replace(';', ":");
    match name.rsplit_once(' ') {
        Some((rest, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{rest}_{last}")
        }
        _ if name.is_empty() => "[unnamed]".into(),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    #[test]
    fn awkward_names_stay_one_field_each() {
        let totals = totals(&[
            ("# a\nb", &["<[u8; 32] as T>::go", "worker 12"], 2),
            ("", &["main", "sys_read_[k]"], 3),
            ("", &["main", "sys_read_[k]"], 4),
        ]);
        let mut text = Vec::new();
        write(&totals, &mut text).unwrap();
        let expected = "#_a\\nb;<[u8: 32] as T>::go;worker_12 2\n[unnamed];main;sys_read_[k] 7\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
