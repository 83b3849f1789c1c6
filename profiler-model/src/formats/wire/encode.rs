//! Blocks to messages.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::mem;

use anyhow::Result;
use profiler_proto::v1;
use rustc_hash::FxHashMap;

use super::{FRAME_KINDS, to_number};
use crate::{Block, Frame, Interned, Kind, Labels, Module, Outcome, Sample, Stack, Text};

/// gRPC clients take 4 MiB by default. The rest is room for the sample that crosses this line.
const MESSAGE_BYTES: usize = 1 << 20;
/// An upper bound for a few numbers with their tags.
const ENTRY_BYTES: usize = 48;

/// Writes one stream, in which each name, frame, stack and label set is sent once.
#[derive(Default)]
pub struct Encoder {
    strings: HashMap<Text, u32>,
    modules: FxHashMap<Interned<Module>, u32>,
    frames: FxHashMap<Interned<Frame>, u32>,
    stacks: FxHashMap<Interned<Stack>, u32>,
    labels: FxHashMap<Interned<Labels>, u32>,
    message: v1::SampleBlock,
    bytes: usize,
}

impl Encoder {
    pub fn encode(
        &mut self,
        block: &Block,
        send: &mut dyn FnMut(v1::SampleBlock) -> Result<()>,
    ) -> Result<()> {
        for sample in &block.samples {
            let sample = self.sample(sample);
            self.message.samples.push(sample);
            self.bytes += ENTRY_BYTES;
            if self.bytes >= MESSAGE_BYTES {
                send(self.take())?;
            }
        }
        self.message.coverage = Some((&block.coverage).into());
        send(self.take())
    }

    fn take(&mut self) -> v1::SampleBlock {
        self.bytes = 0;
        mem::take(&mut self.message)
    }

    fn sample(&mut self, sample: &Sample) -> v1::Sample {
        v1::Sample {
            time_unix_ns: sample.time.map_or(0, |time| time.0),
            kind: to_number(&Kind::ALL, sample.kind),
            labels: self.labels(&sample.labels),
            stack: self.stack(&sample.stack),
            count: sample.weight.count,
            weight_ns: sample.weight.nanos,
            call: sample.call.as_ref().map(|call| v1::Call {
                function: self.string(&call.function),
                cpu: call.cpu,
                on_cpu_ns: call.on_cpu_ns,
            }),
        }
    }

    fn string(&mut self, text: &Text) -> u32 {
        if text.is_empty() {
            return 0;
        }
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.bytes += text.len() + 4;
            self.message.strings.push(text.to_string());
            number(&mut self.strings, text)
        })
    }

    fn module(&mut self, module: &Interned<Module>) -> u32 {
        self.modules.get(module).copied().unwrap_or_else(|| {
            let (path, build_id) = (self.string(&module.path), self.string(&module.build_id));
            self.bytes += ENTRY_BYTES;
            self.message.modules.push(v1::Module { path, build_id });
            number(&mut self.modules, module)
        })
    }

    fn frame(&mut self, frame: &Interned<Frame>) -> u32 {
        self.frames.get(frame).copied().unwrap_or_else(|| {
            let lines = frame.lines.iter().map(|line| v1::Line {
                function: self.string(&line.function),
                file: self.string(&line.file),
                line: line.line,
            });
            let entry = v1::Frame {
                lines: lines.collect(),
                kind: to_number(&FRAME_KINDS, frame.kind),
                module: frame.module.as_ref().map_or(0, |module| self.module(module)),
                address: frame.address,
            };
            self.bytes += ENTRY_BYTES * (1 + entry.lines.len());
            self.message.frames.push(entry);
            number(&mut self.frames, frame)
        })
    }

    fn stack(&mut self, stack: &Interned<Stack>) -> u32 {
        self.stacks.get(stack).copied().unwrap_or_else(|| {
            let frames = stack.frames.iter().map(|frame| self.frame(frame)).collect();
            self.bytes += ENTRY_BYTES + 5 * stack.frames.len();
            self.message
                .stacks
                .push(v1::Stack { frames, outcome: to_number(&Outcome::ALL, stack.outcome) });
            number(&mut self.stacks, stack)
        })
    }

    fn labels(&mut self, labels: &Interned<Labels>) -> u32 {
        self.labels.get(labels).copied().unwrap_or_else(|| {
            let entry = v1::Labels {
                pid: labels.pid,
                tid: labels.tid,
                comm: self.string(&labels.comm),
                process: self.string(&labels.process),
                cgroup: self.string(&labels.cgroup),
                unit: self.string(&labels.unit),
                container_id: self.string(&labels.container_id),
                pod_uid: self.string(&labels.pod_uid),
            };
            self.bytes += ENTRY_BYTES;
            self.message.labels.push(entry);
            number(&mut self.labels, labels)
        })
    }
}

/// Gives a new entry the next reference.
fn number<K: Clone + Eq + Hash>(table: &mut HashMap<K, u32, impl BuildHasher>, key: &K) -> u32 {
    let reference = table.len() as u32 + 1;
    table.insert(key.clone(), reference);
    reference
}
