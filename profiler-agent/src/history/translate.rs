//! Copies entries from one file's tables into others, and leaves out what is not needed there.

use anyhow::{Context, Result};
use profiler_model::Labels;

use super::convert::store_labels;
use super::dictionary::{FileDictionary, ROOTS};
use super::stalls::StoredStall;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeepFrames {
    Whole,
    /// Lines and addresses go, so that the stacks that differ only in those become one.
    Functions,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeepLabels {
    All,
    /// Those of the thread and of the process.
    Names,
    None,
}

/// For each entry of the source, one more than its number in the target. 0 until it is copied.
struct Numbers(Vec<u32>);

impl Numbers {
    fn get(&self, source: u32) -> Option<u32> {
        self.0.get(source as usize)?.checked_sub(1)
    }

    fn set(&mut self, source: u32, target: u32) -> Result<u32> {
        *self.0.get_mut(source as usize).context("it refers to a missing entry")? = target + 1;
        Ok(target)
    }
}

/// It belongs to one target.
pub struct Translator<'a> {
    source: &'a FileDictionary,
    keep: (KeepFrames, KeepLabels),
    texts: Numbers,
    frames: Numbers,
    labels: Numbers,
    stacks: Numbers,
    /// The one label set that stands for all when none is kept.
    no_labels: Option<u32>,
    /// Stacks that wait for their callers to be copied, with their leaves.
    waiting: Vec<[u32; 2]>,
}

impl<'a> Translator<'a> {
    pub fn new(source: &'a FileDictionary, keep: (KeepFrames, KeepLabels)) -> Self {
        let [texts, frames, labels, mut stacks] =
            source.counts().map(|count| Numbers(vec![0; count + ROOTS as usize]));
        stacks.0.iter_mut().zip(1..=ROOTS).for_each(|(slot, root)| *slot = root);
        Self { source, keep, texts, frames, labels, stacks, no_labels: None, waiting: Vec::new() }
    }

    pub fn text(&mut self, number: u32, into: &mut FileDictionary) -> Result<u32> {
        match self.texts.get(number) {
            Some(known) => Ok(known),
            None => self.texts.set(number, into.texts.add(self.source.texts.get(number)?)),
        }
    }

    pub fn stall(&mut self, number: u32, into: &mut FileDictionary) -> Result<u32> {
        let mut stall: StoredStall = self.source.texts.decode(number)?;
        for (labels, stack) in stall.waker.iter_mut().chain(&mut stall.culprit) {
            *labels = self.labels(*labels, into)?;
            *stack = stack.map(|stack| self.stack(stack, into)).transpose()?;
        }
        if let Some((_, stack)) = &mut stall.activity {
            *stack = self.stack(*stack, into)?;
        }
        Ok(into.texts.encode(&stall))
    }

    #[inline]
    pub fn labels(&mut self, number: u32, into: &mut FileDictionary) -> Result<u32> {
        self.no_labels
            .or_else(|| self.labels.get(number))
            .map_or_else(|| self.copy_labels(number, into), Ok)
    }

    fn copy_labels(&mut self, number: u32, into: &mut FileDictionary) -> Result<u32> {
        let mut labels = self.source.label_set(number)?;
        let copied = match self.keep.1 {
            KeepLabels::None => *self.no_labels.insert(store_labels(&Labels::default(), into)),
            KeepLabels::Names => {
                let name = |index: usize| {
                    anyhow::Ok(
                        String::from_utf8_lossy(self.source.texts.get(labels.texts[index])?).into(),
                    )
                };
                store_labels(
                    &Labels { comm: name(0)?, process: name(1)?, ..Labels::default() },
                    into,
                )
            }
            KeepLabels::All => {
                for text in labels.texts.iter_mut().chain(&mut labels.more_texts) {
                    *text = self.text(*text, into)?;
                }
                into.add_labels(&labels)
            }
        };
        self.labels.set(number, copied)
    }

    #[inline]
    pub fn stack(&mut self, number: u32, into: &mut FileDictionary) -> Result<u32> {
        self.stacks.get(number).map_or_else(|| self.copy_stack(number, into), Ok)
    }

    fn copy_stack(&mut self, mut number: u32, into: &mut FileDictionary) -> Result<u32> {
        while self.stacks.get(number).is_none()
            && let Some([caller, leaf]) = self.source.stack(number)?
        {
            self.waiting.push([number, leaf]);
            number = caller;
        }
        let mut copied = self.stacks.get(number).unwrap_or(number);
        while let Some([number, leaf]) = self.waiting.pop() {
            if self.keep.0 != KeepFrames::None {
                let leaf = self.frames.get(leaf).map_or_else(|| self.copy_frame(leaf, into), Ok)?;
                copied = into.add_stack(copied, leaf);
            }
            self.stacks.set(number, copied)?;
        }
        Ok(copied)
    }

    fn copy_frame(&mut self, number: u32, into: &mut FileDictionary) -> Result<u32> {
        let mut frame = self.source.frame(number)?;
        if self.keep.0 == KeepFrames::Functions {
            // A function with no name is known by its start alone.
            let start = frame.address.wrapping_sub(std::mem::take(&mut frame.into_function).into());
            frame.address = if frame.lines.is_empty() { start } else { 0 };
            frame.lines.iter_mut().for_each(|[.., line]| *line = 0);
            frame.start_lines.clear();
        }
        let in_lines = frame.lines.iter_mut().flat_map(|[function, file, _]| [function, file]);
        for text in frame.module.iter_mut().flatten().chain(in_lines) {
            *text = self.text(*text, into)?;
        }
        self.frames.set(number, into.add_frame(&frame))
    }
}
