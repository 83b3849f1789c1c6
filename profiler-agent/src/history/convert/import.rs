//! Stores the model's values in a file's dictionary.

use std::sync::Arc;

use profiler_model::*;
use rustc_hash::FxHashMap;

use super::{MAX_CACHED_STACKS, MAX_IMPORTED_LENGTH, StackCache};
use crate::history::dictionary::{FileDictionary, StoredFrame, StoredLabels};
use crate::history::rows::{Event, Row, StoredCall};
use crate::history::stalls;

const MAX_CACHED_FRAMES: usize = 64 << 10;

/// It belongs to one [`FileDictionary`].
pub struct Importer {
    frames: FxHashMap<Interned<Frame>, u32>,
    pub(super) stacks: StackCache<Interned<Stack>, u32>,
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
    pub(super) fn store_stack(
        &mut self,
        stack: &Interned<Stack>,
        into: &mut FileDictionary,
    ) -> u32 {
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

pub(super) fn store_frame(frame: &Frame, into: &mut FileDictionary) -> u32 {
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
