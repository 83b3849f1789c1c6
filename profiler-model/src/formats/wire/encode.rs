//! Blocks to messages.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::mem;

use anyhow::Result;
use profiler_proto::v1;
use rustc_hash::FxBuildHasher;

use super::to_number;
use crate::{
    Block, Cause, Frame, FrameKind, Interned, Kind, Labels, Module, Outcome, Party, Sample, Stack,
    Stall, Text, WokenBy,
};

/// gRPC clients take 4 MiB by default. The rest is room for the sample that crosses this line.
const MESSAGE_BYTES: usize = 1 << 20;
/// An upper bound for a few numbers with their tags.
const ENTRY_BYTES: usize = 48;

/// What is remembered stays in memory. Beyond this many of one kind, entries are sent again.
const MAX_REMEMBERED: usize = 100_000;

/// The entries of one kind that have been sent.
struct Sent<K, S = FxBuildHasher> {
    references: HashMap<K, u32, S>,
    count: u32,
}

impl<K, S: Default> Default for Sent<K, S> {
    fn default() -> Self {
        Self { references: HashMap::default(), count: 0 }
    }
}

impl<K: Clone + Eq + Hash, S: BuildHasher> Sent<K, S> {
    fn get(&self, key: &K) -> Option<u32> {
        self.references.get(key).copied()
    }

    /// Gives a new entry the next reference.
    fn add(&mut self, key: &K, most: usize) -> u32 {
        if self.references.len() >= most {
            self.references.clear();
        }
        self.count += 1;
        self.references.insert(key.clone(), self.count);
        self.count
    }
}

/// Writes one stream, in which each name, frame, stack and label set is sent once.
#[derive(Default)]
pub struct Encoder {
    strings: Sent<Text, foldhash::fast::RandomState>,
    modules: Sent<Interned<Module>>,
    frames: Sent<Interned<Frame>>,
    stacks: Sent<Interned<Stack>>,
    labels: Sent<Interned<Labels>>,
    /// How many stacks were left when those that cannot come again were last dropped.
    stacks_kept: usize,
    message: v1::SampleBlock,
    bytes: usize,
}

impl Encoder {
    pub fn encode(
        &mut self,
        block: &Block,
        send: &mut dyn FnMut(v1::SampleBlock) -> Result<()>,
    ) -> Result<()> {
        if self.stacks.references.len() > 2 * self.stacks_kept {
            self.stacks.references.retain(|stack, _| stack.is_shared());
            self.stacks_kept = self.stacks.references.len();
        }
        for sample in &block.samples {
            let sample = self.sample(sample);
            self.message.samples.push(sample);
            self.bytes += ENTRY_BYTES;
            if self.bytes >= MESSAGE_BYTES {
                self.message.coverage = Some((&block.coverage.without_amounts()).into());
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
            branches: sample
                .branches()
                .iter()
                .map(|branch| {
                    self.bytes += ENTRY_BYTES;
                    v1::Branch {
                        from_frame: self.frame(&branch.from),
                        to_frame: self.frame(&branch.to),
                        mispredicted: branch.mispredicted,
                        cycles: branch.cycles,
                    }
                })
                .collect(),
            call: sample.call.as_ref().map(|call| v1::Call {
                function: self.string(&call.function),
                cpu: call.cpu,
                on_cpu_ns: call.on_cpu_ns,
            }),
            stall: sample.stall.as_deref().map(|stall| self.stall(stall).into()),
        }
    }

    fn stall(&mut self, stall: &Stall) -> v1::Stall {
        self.bytes += 2 * ENTRY_BYTES;
        let mut party = |party: &Party| v1::Party {
            labels: self.labels(&party.labels),
            stack: party.stack.as_ref().map_or(0, |stack| self.stack(stack)),
        };
        v1::Stall {
            cause: to_number(&Cause::ALL, stall.cause),
            usual_ns: stall.usual_ns,
            woken_by: to_number(&WokenBy::ALL, stall.woken_by),
            waker: stall.waker.as_ref().map(&mut party),
            culprit: stall.culprit.as_ref().map(&mut party),
            activity: stall.activity.as_ref().map(|(cause, stack)| v1::Activity {
                cause: to_number(&Cause::ALL, *cause),
                stack: self.stack(stack),
            }),
            dropped_waits: stall.dropped_waits,
        }
    }

    fn string(&mut self, text: &Text) -> u32 {
        if text.is_empty() {
            return 0;
        }
        self.strings.get(text).unwrap_or_else(|| {
            self.bytes += text.len() + 4;
            self.message.strings.push(text.to_string());
            self.strings.add(text, MAX_REMEMBERED)
        })
    }

    fn module(&mut self, module: &Interned<Module>) -> u32 {
        self.modules.get(module).unwrap_or_else(|| {
            let (path, build_id) = (self.string(&module.path), self.string(&module.build_id));
            self.bytes += ENTRY_BYTES;
            self.message.modules.push(v1::Module { path, build_id });
            self.modules.add(module, MAX_REMEMBERED)
        })
    }

    fn frame(&mut self, frame: &Interned<Frame>) -> u32 {
        self.frames.get(frame).unwrap_or_else(|| {
            let lines = frame.lines.iter().map(|line| v1::Line {
                function: self.string(&line.function),
                file: self.string(&line.file),
                line: line.line,
                start_line: line.start_line,
            });
            let entry = v1::Frame {
                lines: lines.collect(),
                kind: to_number(&FrameKind::ALL, frame.kind),
                module: frame.module.as_ref().map_or(0, |module| self.module(module)),
                address: frame.address,
                into_function: frame.into_function,
            };
            self.bytes += ENTRY_BYTES * (1 + entry.lines.len());
            self.message.frames.push(entry);
            self.frames.add(frame, MAX_REMEMBERED)
        })
    }

    fn stack(&mut self, stack: &Interned<Stack>) -> u32 {
        self.stacks.get(stack).unwrap_or_else(|| {
            let frames = stack.frames.iter().map(|frame| self.frame(frame)).collect();
            self.bytes += ENTRY_BYTES + 5 * stack.frames.len();
            self.message
                .stacks
                .push(v1::Stack { frames, outcome: to_number(&Outcome::ALL, stack.outcome) });
            self.stacks.add(stack, MAX_REMEMBERED / 4)
        })
    }

    fn labels(&mut self, labels: &Interned<Labels>) -> u32 {
        self.labels.get(labels).unwrap_or_else(|| {
            let entry = v1::Labels {
                pid: labels.pid,
                tid: labels.tid,
                comm: self.string(&labels.comm),
                process: self.string(&labels.process),
                cgroup: self.string(&labels.cgroup),
                unit: self.string(&labels.unit),
                container_id: self.string(&labels.container_id),
                pod_uid: self.string(&labels.pod_uid),
                title: self.string(&labels.title),
                pod: self.string(&labels.pod),
                namespace: self.string(&labels.namespace),
                container: self.string(&labels.container),
            };
            self.bytes += ENTRY_BYTES;
            self.message.labels.push(entry);
            self.labels.add(labels, MAX_REMEMBERED)
        })
    }
}
