//! Makes the model's values from a file's dictionary.

use anyhow::{Context, Result};
use profiler_model::*;
use rustc_hash::FxHashMap;

use super::{MAX_CACHED_STACKS, MAX_EXPORTED_LENGTH, StackCache};
use crate::history::dictionary::{FileDictionary, StoredFrame, StoredLabels};
use crate::history::rows::{Row, StoredCall};
use crate::history::stalls;

pub struct Exporter<'a> {
    dictionary: &'a FileDictionary,
    texts: Vec<Option<Text>>,
    frames: Vec<Option<Interned<Frame>>>,
    modules: FxHashMap<[u32; 2], Interned<Module>>,
    labels: FxHashMap<u32, Interned<Labels>>,
    pub(super) stacks: StackCache<u32, Interned<Stack>>,
    leaf_first: Vec<Interned<Frame>>,
}

impl<'a> Exporter<'a> {
    pub fn new(dictionary: &'a FileDictionary) -> Self {
        let [texts, frames, ..] = dictionary.counts();
        Self {
            dictionary,
            texts: vec![None; texts],
            frames: vec![None; frames],
            modules: FxHashMap::default(),
            labels: FxHashMap::default(),
            stacks: StackCache::new(MAX_EXPORTED_LENGTH),
            leaf_first: Vec::new(),
        }
    }

    pub fn sample(&mut self, kind: Kind, row: &Row) -> Result<Sample> {
        let call = row.event.and_then(|event| event.call).map(
            |StoredCall { function, cpu, on_cpu_ns }| {
                anyhow::Ok(Call { function: self.text(function)?, cpu, on_cpu_ns }.into())
            },
        );
        let stall = row.event.and_then(|event| event.stall);
        let stall = stall.map(|number| stalls::load(self.dictionary.texts.decode(number)?, self));
        Ok(Sample {
            stall: stall.transpose()?.map(Into::into),
            time: row.event.map(|event| event.time),
            kind,
            call: call.transpose()?,
            branches: None,
            labels: self.labels(row.labels)?,
            stack: self.stack(row.stack)?,
            weight: row.weight,
        })
    }

    pub fn forget_stacks(&mut self) {
        self.stacks.clear();
    }

    pub fn labels(&mut self, number: u32) -> Result<Interned<Labels>> {
        if let Some(known) = self.labels.get(&number) {
            return Ok(known.clone());
        }
        let StoredLabels { pid, tid, texts, more_texts } = self.dictionary.label_set(number)?;
        let [title, pod, namespace, container] = [0, 1, 2, 3].map(|position| {
            more_texts.get(position).map_or(Ok(Text::default()), |text| self.text(*text))
        });
        let [comm, process, cgroup, unit, container_id, pod_uid] =
            texts.map(|text| self.text(text));
        let labels = Labels {
            pid,
            tid,
            comm: comm?,
            process: process?,
            cgroup: cgroup?,
            unit: unit?,
            container_id: container_id?,
            pod_uid: pod_uid?,
            title: title?,
            pod: pod?,
            namespace: namespace?,
            container: container?,
        };
        if self.labels.len() > MAX_CACHED_STACKS {
            self.labels.clear();
        }
        Ok(self.labels.entry(number).or_insert(Interned::alone(labels)).clone())
    }

    fn text(&mut self, number: u32) -> Result<Text> {
        let bytes = self.dictionary.texts.get(number)?;
        Ok(self.texts[number as usize]
            .get_or_insert_with(|| String::from_utf8_lossy(bytes).into())
            .clone())
    }

    pub fn stack(&mut self, number: u32) -> Result<Interned<Stack>> {
        if let Some(known) = self.stacks.get(&number) {
            return Ok(known.clone());
        }
        let stack = Interned::alone(self.whole_stack(number)?);
        self.stacks.insert(number, stack.clone(), stack.frames.len());
        Ok(stack)
    }

    /// For a stack that is needed only once.
    pub fn whole_stack(&mut self, mut number: u32) -> Result<Stack> {
        while let Some([caller, leaf]) = self.dictionary.stack(number)? {
            let frame = self.frame(leaf)?;
            self.leaf_first.push(frame);
            number = caller;
        }
        let outcome = *Outcome::ALL.get(number as usize).context("a stack in it has no outcome")?;
        Ok(Stack { frames: self.leaf_first.drain(..).collect(), outcome })
    }

    #[inline]
    pub fn frame(&mut self, number: u32) -> Result<Interned<Frame>> {
        match self.frames.get(number as usize) {
            Some(Some(known)) => Ok(known.clone()),
            _ => {
                let frame = self.frame_once(number)?;
                Ok(self.frames[number as usize].insert(frame).clone())
            }
        }
    }

    /// For a frame that is needed only once, and so is not worth its memory.
    pub fn frame_once(&mut self, number: u32) -> Result<Interned<Frame>> {
        let StoredFrame { kind, module, address, lines, start_lines, into_function } =
            self.dictionary.frame(number)?;
        let mut start_lines = start_lines.into_iter();
        let line = |[function, file, line]: [u32; 3]| {
            let start_line = start_lines.next().unwrap_or(0);
            Ok(Line { function: self.text(function)?, file: self.text(file)?, line, start_line })
        };
        let frame = Frame {
            lines: lines.into_iter().map(line).collect::<Result<_>>()?,
            kind: *FrameKind::ALL
                .get(usize::from(kind))
                .context("a frame in it is of no known kind")?,
            module: module.map(|texts| self.module(texts)).transpose()?,
            address,
            into_function,
        };
        Ok(Interned::alone(frame))
    }

    fn module(&mut self, texts: [u32; 2]) -> Result<Interned<Module>> {
        if let Some(known) = self.modules.get(&texts) {
            return Ok(known.clone());
        }
        let module = Module { path: self.text(texts[0])?, build_id: self.text(texts[1])? };
        Ok(self.modules.entry(texts).or_insert(Interned::alone(module)).clone())
    }
}
