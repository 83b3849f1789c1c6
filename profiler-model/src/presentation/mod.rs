//! Which frames a view shows, and under which names.

mod frames;
mod names;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::frames::Frames;
use crate::{Block, Detail, Frame, Interned, Line, Selection, Sink, Source, Stack, Totals};

/// What a presenter remembers stays in memory, so it starts over at this size.
const MAX_REMEMBERED: usize = 100_000;

/// The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Presentation {
    pub frames: Frames,
    pub has_short_names: bool,
}

impl Presentation {
    pub const FOR_PEOPLE: Self = Self { frames: Frames::App, has_short_names: true };

    /// For totals that were read before it was known how they are shown.
    pub fn apply(self, totals: &Totals) -> Totals {
        Totals::from_iter([Presenter::new(self).block(totals.clone().into_block())])
    }

    /// The frame as it is shown.
    pub fn rename(self, frame: &Interned<Frame>) -> Interned<Frame> {
        let short = |line: &Line| names::short(frame, line);
        if !self.has_short_names || frame.lines.iter().all(|line| short(line).is_none()) {
            return frame.clone();
        }
        let renamed = |line: &Line| Line {
            function: short(line).map_or(line.function.clone(), Into::into),
            ..line.clone()
        };
        Interned::alone(Frame {
            module: frame.module.clone(),
            lines: frame.lines.iter().map(renamed).collect(),
            ..**frame
        })
    }
}

struct Shown {
    frame: Interned<Frame>,
    is_source: bool,
    is_left_out: bool,
}

/// Applies a [`Presentation`]. It judges each frame and each stack once.
#[derive(Default)]
pub struct Presenter {
    presentation: Presentation,
    frames: FxHashMap<Interned<Frame>, Shown>,
    stacks: FxHashMap<Interned<Stack>, Interned<Stack>>,
}

impl Presenter {
    pub fn new(presentation: Presentation) -> Self {
        Self { presentation, ..Self::default() }
    }

    pub fn block(&mut self, mut block: Block) -> Block {
        if self.presentation != Presentation::default() {
            block.samples.iter_mut().for_each(|sample| sample.stack = self.stack(&sample.stack));
        }
        block
    }

    fn stack(&mut self, stack: &Interned<Stack>) -> Interned<Stack> {
        if let Some(known) = self.stacks.get(stack) {
            return known.clone();
        }
        if self.stacks.len().max(self.frames.len()) > MAX_REMEMBERED {
            *self = Self::new(self.presentation);
        }
        let (presentation, mut has_source, mut is_renamed) = (self.presentation, false, false);
        for frame in &stack.frames {
            let shown = match self.frames.get(frame) {
                Some(shown) => shown,
                None => self.frames.entry(frame.clone()).or_insert(Shown {
                    frame: presentation.rename(frame),
                    is_source: presentation.frames.starts_at(frame),
                    is_left_out: presentation.frames.leaves_out(frame),
                }),
            };
            (has_source, is_renamed) =
                (has_source | shown.is_source, is_renamed | (shown.frame != *frame));
        }
        if !has_source && !is_renamed {
            return stack.clone();
        }
        let shown = stack.frames.iter().map(|frame| &self.frames[frame]);
        let frames = shown
            .filter(|shown| !(has_source && shown.is_left_out))
            .map(|shown| shown.frame.clone());
        let shown = Interned::alone(Stack { frames: frames.collect(), outcome: stack.outcome });
        self.stacks.insert(stack.clone(), shown.clone());
        shown
    }
}

/// A source as a view shows it. The selection still looks at every frame, under its full name.
pub struct Presented<'a>(pub &'a dyn Source, pub Presentation);

impl Source for Presented<'_> {
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()> {
        let mut presenter = Presenter::new(self.1);
        self.0.read(selection, detail, &mut |block| sink(presenter.block(block)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::placed_stack;

    fn shown(frames: Frames, leaf_first: &[&str]) -> String {
        let mut presenter = Presenter::new(Presentation { frames, has_short_names: true });
        let stack = presenter.stack(&Interned::alone(placed_stack(leaf_first)));
        Vec::from_iter(stack.frames.iter().rev().flat_map(|frame| frame.names())).join(";")
    }

    #[test]
    fn a_runtimes_plumbing_goes_and_extensions_and_the_kernel_stay() {
        let stack = [
            "sys_read [kernel]",
            "read /lib/libc.so.6",
            "parse /v/_fast.cpython-311.so",
            "PyObject_Call /usr/bin/python3.11",
            "load @/srv/shop.py",
            "Py_Main /usr/lib/libpython3.11.so.1.0",
            "__libc_start_main /lib/libc.so.6",
        ];
        assert_eq!(shown(Frames::App, &stack), "load (shop);parse;read;sys_read");
        assert_eq!(shown(Frames::Source, &stack), "load (shop)");
        assert_eq!(shown(Frames::All, &stack).split(';').count(), stack.len());
    }

    #[test]
    fn a_stack_with_no_source_keeps_its_native_frames() {
        let stack = ["mark.part.0 /jdk/libjvm.so", "start_thread /lib/libc.so.6"];
        assert_eq!(
            [Frames::App, Frames::Source].map(|frames| shown(frames, &stack)),
            ["start_thread;mark"; 2]
        );
    }
}
