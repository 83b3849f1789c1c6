//! The model's values to entries of the tables, and back.

use std::sync::Arc;

use anyhow::{Context, Result};
use profiler_model::*;
use rustc_hash::FxHashMap;

use super::dictionary::{FileDictionary, StoredFrame, StoredLabels};
use super::rows::{Event, Row, StoredCall};
use super::stalls;

/// What a cache holds stays in memory, so it starts over at this size.
const MAX_CACHED_STACKS: usize = 16 << 10;
const MAX_CACHED_FRAMES: usize = 64 << 10;
/// A stack can have a thousand frames, so a cache of stacks is also bounded by their total length.
const MAX_IMPORTED_LENGTH: usize = 256 << 10;
const MAX_EXPORTED_LENGTH: usize = 1 << 20;

/// Stacks with their numbers, in either direction.
struct StackCache<K, V> {
    entries: FxHashMap<K, V>,
    /// The frames of all the stacks that it holds.
    length: usize,
    max_length: usize,
}

impl<K: std::hash::Hash + Eq, V> StackCache<K, V> {
    fn new(max_length: usize) -> Self {
        Self { entries: FxHashMap::default(), length: 0, max_length }
    }

    #[inline]
    fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    fn insert(&mut self, key: K, value: V, length: usize) {
        if self.entries.len() > MAX_CACHED_STACKS || self.length + length > self.max_length {
            self.clear();
        }
        self.length += length;
        self.entries.insert(key, value);
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.length = 0;
    }
}

/// It belongs to one [`FileDictionary`].
pub struct Importer {
    frames: FxHashMap<Interned<Frame>, u32>,
    stacks: StackCache<Interned<Stack>, u32>,
    /// The last stack that was stored, from its root: each frame, and the stack up to there.
    path: Vec<(Interned<Frame>, u32)>,
    outcome: u32,
    labels: FxHashMap<Interned<Labels>, u32>,
    max_labels: usize,
}

impl Default for Importer {
    fn default() -> Self {
        Self::new(MAX_CACHED_STACKS)
    }
}

impl Importer {
    pub fn new(max_labels: usize) -> Self {
        let (frames, labels) = Default::default();
        let stacks = StackCache::new(MAX_IMPORTED_LENGTH);
        Self { frames, stacks, labels, path: Vec::new(), outcome: 0, max_labels }
    }

    pub fn row(&mut self, sample: &Sample, into: &mut FileDictionary) -> Row {
        if self.labels.len() > self.max_labels {
            self.labels.clear();
        }
        if self.frames.len() > MAX_CACHED_FRAMES {
            self.frames.clear();
        }
        let call = sample.call.as_ref().map(|call| StoredCall {
            function: into.texts.add(call.function.as_bytes()),
            cpu: call.cpu,
            on_cpu_ns: call.on_cpu_ns,
        });
        let stall = sample.stall.as_ref().map(|stall| stalls::store(stall, self, into));
        Row {
            labels: self.labels(&sample.labels, into),
            stack: self.stack(&sample.stack, into),
            weight: sample.weight,
            event: sample.time.map(|time| Event { time, call, stall }),
        }
    }

    #[inline]
    pub fn labels(&mut self, labels: &Interned<Labels>, into: &mut FileDictionary) -> u32 {
        remembered(&mut self.labels, labels, || store_labels(labels, into))
    }

    #[inline]
    pub fn stack(&mut self, stack: &Interned<Stack>, into: &mut FileDictionary) -> u32 {
        match self.stacks.get(stack) {
            Some(number) => *number,
            None => self.store_stack(stack, into),
        }
    }

    /// Stacks mostly start alike, so it goes on from where this one leaves the last.
    fn store_stack(&mut self, stack: &Interned<Stack>, into: &mut FileDictionary) -> u32 {
        let root = stack.outcome as u32;
        let from_root = stack.frames.iter().rev();
        let shared = from_root
            .clone()
            .zip(&self.path)
            .take_while(|(frame, (last, _))| *frame == last)
            .count();
        self.path.truncate(if std::mem::replace(&mut self.outcome, root) == root {
            shared
        } else {
            0
        });
        let mut number = self.path.last().map_or(root, |(_, number)| *number);
        for frame in from_root.skip(self.path.len()) {
            let leaf = remembered(&mut self.frames, frame, || store_frame(frame, into));
            number = into.add_stack(number, leaf);
            self.path.push((frame.clone(), number));
        }
        self.stacks.insert(stack.clone(), number, stack.frames.len());
        number
    }
}

fn remembered<T>(
    known: &mut FxHashMap<Interned<T>, u32>,
    value: &Interned<T>,
    store: impl FnOnce() -> u32,
) -> u32 {
    match known.get(value) {
        Some(number) => *number,
        None => *known.entry(value.clone()).or_insert(store()),
    }
}

pub fn store_labels(labels: &Labels, into: &mut FileDictionary) -> u32 {
    let Labels {
        pid,
        tid,
        comm,
        process,
        cgroup,
        unit,
        container_id,
        pod_uid,
        title,
        pod,
        namespace,
        container,
    } = labels;
    let texts = [comm, process, cgroup, unit, container_id, pod_uid]
        .map(|text| into.texts.add(text.as_bytes()));
    let more = [title, pod, namespace, container];
    let count = more.iter().rposition(|text| !text.is_empty()).map_or(0, |last| last + 1);
    let more_texts = more[..count].iter().map(|text| into.texts.add(text.as_bytes())).collect();
    into.add_labels(&StoredLabels { pid: *pid, tid: *tid, texts, more_texts })
}

fn store_frame(frame: &Frame, into: &mut FileDictionary) -> u32 {
    let mut text = |text: &Text| into.texts.add(text.as_bytes());
    let stored = StoredFrame {
        kind: frame.kind as u8,
        module: frame.module.as_ref().map(|module| [text(&module.path), text(&module.build_id)]),
        address: frame.address,
        lines: frame
            .lines
            .iter()
            .map(|line| [text(&line.function), text(&line.file), line.line])
            .collect(),
        into_function: frame.into_function,
        start_lines: frame.lines.iter().map(|line| line.start_line).collect(),
    };
    into.add_frame(&stored)
}

/// Gives the selected samples of blocks in memory the form of a file's, and adds up their coverage.
pub fn as_rows(
    blocks: &[Arc<Block>],
    filter: &mut Filter,
    coverage: &mut Coverage,
) -> (FileDictionary, Vec<Row>) {
    let (mut importer, mut dictionary, mut rows) =
        (Importer::default(), FileDictionary::default(), Vec::new());
    for block in blocks.iter().filter_map(|block| filter.apply(block)) {
        coverage.add(&block.coverage);
        rows.extend(block.samples.iter().map(|sample| importer.row(sample, &mut dictionary)));
    }
    (dictionary, rows)
}

pub struct Exporter<'a> {
    dictionary: &'a FileDictionary,
    texts: Vec<Option<Text>>,
    frames: Vec<Option<Interned<Frame>>>,
    modules: FxHashMap<[u32; 2], Interned<Module>>,
    labels: FxHashMap<u32, Interned<Labels>>,
    stacks: StackCache<u32, Interned<Stack>>,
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

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(address: u64, start_line: u32) -> Interned<Frame> {
        let lines = [Line { function: "f".into(), line: 9, start_line, ..Line::default() }].into();
        Interned::alone(Frame {
            kind: FrameKind::Native,
            module: None,
            address,
            into_function: 0,
            lines,
        })
    }

    #[test]
    fn a_start_line_is_kept_and_a_reader_that_knows_none_still_reads_the_frame() {
        let mut dictionary = FileDictionary::default();
        let [without, with] = [0, 7].map(|start| store_frame(&frame(1, start), &mut dictionary));
        let mut exporter = Exporter::new(&dictionary);
        let start_line = |number| exporter.frame(number).unwrap().lines[0].start_line;
        assert_eq!([without, with].map(start_line), [0, 7]);

        type Plain = (u8, Option<[u32; 2]>, u64, Vec<[u32; 3]>);
        let plain: Plain = dictionary.frames.decode(with).unwrap();
        assert_eq!(postcard::to_stdvec(&plain).unwrap(), dictionary.frames.get(without).unwrap());
    }

    #[test]
    fn deep_stacks_are_let_go_long_before_the_caches_have_their_count() {
        const DEPTH: usize = 1000;
        let (mut dictionary, mut importer) = (FileDictionary::default(), Importer::default());
        let callers = vec![frame(0, 0); DEPTH - 1];
        let deep = |leaf| {
            let frames = [frame(leaf, 0)].into_iter().chain(callers.iter().cloned()).collect();
            Interned::alone(Stack { frames, outcome: Outcome::Whole })
        };
        let numbers = Vec::from_iter(
            (0..2000).map(|leaf| importer.store_stack(&deep(leaf), &mut dictionary)),
        );
        assert!((1..=MAX_IMPORTED_LENGTH).contains(&(DEPTH * importer.stacks.entries.len())));

        let mut exporter = Exporter::new(&dictionary);
        for number in numbers {
            assert_eq!(exporter.stack(number).unwrap().frames.len(), DEPTH);
        }
        assert!((1..=MAX_EXPORTED_LENGTH).contains(&(DEPTH * exporter.stacks.entries.len())));
    }
}
