//! What a stored stack has among its frames. Each node of the tree of callers is judged once.

use anyhow::{Context, Result};
use profiler_model::views::top::Ranking;
use profiler_model::{Filter, Frames, Outcome, Selection, Weight};
use rustc_hash::FxHashMap;

use super::convert::Exporter;
use super::dictionary::{FileDictionary, Function, ROOTS};

const KNOWN: u8 = 1;
const INCOMPLETE: u8 = 2;
const IN_FOCUS: u8 = 4;
const IGNORED: u8 = 8;
const SOURCE: u8 = 16;

#[derive(Clone, Copy)]
pub struct Traits(u8);

impl Traits {
    /// Adds a stack's weight to the sums of the table, unless the selection leaves it out. Returns whether it did.
    #[inline]
    pub fn count(self, weight: Weight, table: &mut Ranking) -> bool {
        let is_selected = self.0 & (IN_FOCUS | IGNORED) == IN_FOCUS;
        if is_selected {
            table.sum += weight;
            table.incomplete += if self.is_incomplete() { weight.count } else { 0 };
        }
        is_selected
    }

    pub fn is_incomplete(self) -> bool {
        self.0 & INCOMPLETE != 0
    }

    /// See [`Frames::starts_at`].
    pub fn has_source(self) -> bool {
        self.0 & SOURCE != 0
    }
}

pub struct Tree<'a> {
    pub dictionary: &'a FileDictionary,
    pub exporter: Exporter<'a>,
    shown: Frames,
    looks_at_frames: bool,
    /// Zero until it is known.
    of_stack: Vec<u8>,
    of_frame: Vec<u8>,
    /// For each frame, one more than the first that was met of the same function. Zero until it is known.
    alike: Vec<u32>,
    by_function: FxHashMap<Function, u32>,
    /// Stacks that wait for their callers to be judged, with their leaves.
    waiting: Vec<[u32; 2]>,
}

impl<'a> Tree<'a> {
    pub fn new(dictionary: &'a FileDictionary, selection: &Selection, shown: Frames) -> Self {
        let [_, frames, _, stacks] = dictionary.counts();
        let mut of_stack = vec![0; ROOTS as usize + stacks];
        for (root, traits) in of_stack.iter_mut().enumerate().take(ROOTS as usize) {
            let is_incomplete =
                Outcome::ALL.get(root).is_some_and(|outcome| outcome.is_incomplete());
            *traits = KNOWN
                | flag(is_incomplete, INCOMPLETE)
                | flag(selection.focus.is_empty(), IN_FOCUS);
        }
        Self {
            dictionary,
            exporter: Exporter::new(dictionary),
            shown,
            looks_at_frames: shown != Frames::All || selection.looks_at_stacks(),
            of_stack,
            of_frame: vec![0; frames],
            alike: vec![0; frames],
            by_function: FxHashMap::default(),
            waiting: Vec::new(),
        }
    }

    #[inline]
    pub fn traits(&mut self, stack: u32, filter: &Filter) -> Result<Traits> {
        match self.of_stack.get(stack as usize).context("it refers to a missing stack")? {
            0 => self.judge_stack(stack, filter),
            known => Ok(Traits(*known)),
        }
    }

    fn judge_stack(&mut self, mut stack: u32, filter: &Filter) -> Result<Traits> {
        while self.of_stack[stack as usize] == 0
            && let Some([caller, leaf]) = self.dictionary.stack(stack)?
        {
            self.waiting.push([stack, leaf]);
            stack = caller;
        }
        let mut traits = self.of_stack[stack as usize];
        while let Some([stack, leaf]) = self.waiting.pop() {
            traits |= if self.looks_at_frames { self.judge_frame(leaf, filter)? } else { 0 };
            self.of_stack[stack as usize] = traits;
        }
        Ok(Traits(traits))
    }

    /// A frame that differs from this one at most in its line, and stands for all such.
    #[inline]
    pub fn alike(&mut self, number: u32) -> Result<u32> {
        if self.alike.get(number as usize).is_none_or(|known| *known == 0) {
            let function = self.dictionary.function(number)?;
            self.alike[number as usize] = 1 + function
                .map_or(number, |function| *self.by_function.entry(function).or_insert(number));
        }
        Ok(self.alike[number as usize] - 1)
    }

    fn judge_frame(&mut self, number: u32, filter: &Filter) -> Result<u8> {
        let number = self.alike(number)?;
        if self.of_frame[number as usize] == 0 {
            let frame = self.exporter.frame(number)?;
            let (in_focus, is_ignored) = filter.patterns.judge(&frame);
            self.of_frame[number as usize] = KNOWN
                | flag(in_focus, IN_FOCUS)
                | flag(is_ignored, IGNORED)
                | flag(self.shown.starts_at(&frame), SOURCE);
        }
        Ok(self.of_frame[number as usize])
    }
}

fn flag(is_set: bool, bit: u8) -> u8 {
    if is_set { bit } else { 0 }
}
