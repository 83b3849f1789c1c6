//! Small profiles for the unit tests.

use crate::time::UnixNanos;
use crate::*;

/// From names, root first. `_[k]` at the end of one makes it a kernel frame.
pub fn stack(dictionary: &mut Dictionary, names: &[&str]) -> Interned<Stack> {
    let frame = |name: &&str| {
        let (function, kind) = match name.strip_suffix("_[k]") {
            Some(function) => (function, FrameKind::Kernel),
            None => (*name, FrameKind::Native),
        };
        let line = Line { function: dictionary.text(function), ..Line::default() };
        dictionary.frame(Frame {
            kind,
            module: None,
            address: 0,
            into_function: 0,
            lines: [line].into(),
        })
    };
    let frames = names.iter().rev().map(frame).collect();
    dictionary.stack(Stack { frames, outcome: Outcome::Whole })
}

/// One sample for each (comm, stack, count), a second apart. The pid is the position plus one.
pub fn block(samples: &[(&str, &[&str], u64)]) -> Block {
    let mut dictionary = Dictionary::default();
    let samples = (1..).zip(samples).map(|(pid, &(comm, names, count))| Sample {
        time: Some(UnixNanos(i64::from(pid) * 1_000_000_000)),
        ..Sample::new(
            dictionary.labels(Labels { pid, tid: pid, comm: comm.into(), ..Labels::default() }),
            stack(&mut dictionary, names),
            Weight { count, nanos: count * 1000 },
        )
    });
    let coverage = Coverage::of(UnixNanos(1)..UnixNanos(60_000_000_000), 1000);
    Block { samples: samples.collect(), coverage }
}

pub fn totals(samples: &[(&str, &[&str], u64)]) -> Totals {
    let mut totals = Totals::default();
    totals.add(block(samples));
    totals
}

/// Each frame is `function`, `function module` or, for one of Python, `function @file`.
pub fn placed_stack(leaf_first: &[&str]) -> Stack {
    let frame = |text: &&str| {
        let (function, place) = text.split_once(' ').unwrap_or((text, "program"));
        let (path, file) = place.strip_prefix('@').map_or((place, ""), |file| ("[python]", file));
        let line = Line { function: function.into(), file: file.into(), ..Line::default() };
        let module = Some(Interned::alone(Module { path: path.into(), build_id: "".into() }));
        Interned::alone(Frame {
            kind: FrameKind::of_module(path),
            module,
            address: 0,
            into_function: 0,
            lines: [line].into(),
        })
    };
    Stack { frames: leaf_first.iter().map(frame).collect(), outcome: Outcome::Whole }
}
