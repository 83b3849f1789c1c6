//! Messages to blocks.

use anyhow::{Context, Result};
use profiler_proto::v1;

use super::{from_number, optional_time};
use crate::*;

/// Reads one stream, whose messages must come in order.
#[derive(Default)]
pub struct Decoder {
    dictionary: Dictionary,
    strings: Vec<Text>,
    modules: Vec<Interned<Module>>,
    frames: Vec<Interned<Frame>>,
    stacks: Vec<Interned<Stack>>,
    labels: Vec<Interned<Labels>>,
    /// How many samples were left out, by the number of their kind.
    pub unknown_kinds: std::collections::BTreeMap<i32, u64>,
}

impl Decoder {
    pub fn decode(&mut self, message: v1::SampleBlock) -> Result<Block> {
        self.strings.extend(message.strings.into_iter().map(Text::from));
        for module in message.modules {
            let module =
                Module { path: self.text(module.path)?, build_id: self.text(module.build_id)? };
            self.modules.push(self.dictionary.module(module));
        }
        for frame in message.frames {
            let frame = self.frame(frame)?;
            self.frames.push(self.dictionary.frame(frame));
        }
        for stack in message.stacks {
            let frames = stack
                .frames
                .iter()
                .map(|frame| entry(&self.frames, *frame))
                .collect::<Result<_>>()?;
            // A newer writer may know more reasons for an incomplete stack.
            let outcome = from_number(&Outcome::ALL, stack.outcome).unwrap_or(Outcome::Unsupported);
            self.stacks.push(self.dictionary.stack(Stack { frames, outcome }));
        }
        for labels in message.labels {
            let labels = self.labels(labels)?;
            self.labels.push(self.dictionary.labels(labels));
        }
        let mut samples = Vec::with_capacity(message.samples.len());
        for sample in message.samples {
            // No selection can ask for a kind that this version does not know.
            let Some(kind) = from_number(&Kind::ALL, sample.kind) else {
                *self.unknown_kinds.entry(sample.kind).or_default() += 1;
                continue;
            };
            samples.push(Sample {
                time: optional_time(sample.time_unix_ns),
                kind,
                labels: entry(&self.labels, sample.labels)?,
                stack: entry(&self.stacks, sample.stack)?,
                weight: Weight { count: sample.count, nanos: sample.weight_ns },
                branches: (!sample.branches.is_empty())
                    .then(|| self.branches(&sample.branches))
                    .transpose()?
                    .map(Into::into),
                call: sample.call.map(|call| self.call(call)).transpose()?.map(Into::into),
                stall: sample.stall.map(|stall| self.stall(*stall)).transpose()?.map(Into::into),
            });
        }
        Ok(Block { samples, coverage: message.coverage.map(Coverage::from).unwrap_or_default() })
    }

    fn text(&self, reference: u32) -> Result<Text> {
        if reference == 0 { Ok(Text::default()) } else { entry(&self.strings, reference) }
    }

    fn branches(&self, branches: &[v1::Branch]) -> Result<Vec<Branch>> {
        let branch = |branch: &v1::Branch| {
            let (from, to) =
                (entry(&self.frames, branch.from_frame)?, entry(&self.frames, branch.to_frame)?);
            Ok(Branch { from, to, mispredicted: branch.mispredicted, cycles: branch.cycles })
        };
        branches.iter().map(branch).collect()
    }

    fn call(&self, call: v1::Call) -> Result<Call> {
        Ok(Call { function: self.text(call.function)?, cpu: call.cpu, on_cpu_ns: call.on_cpu_ns })
    }

    fn stall(&self, stall: v1::Stall) -> Result<Stall> {
        // A newer writer may know more causes.
        let cause = |number| from_number(&Cause::ALL, number).unwrap_or_default();
        let party = |v1::Party { labels, stack }| {
            let stack = (stack != 0).then(|| entry(&self.stacks, stack)).transpose()?;
            anyhow::Ok(Party { labels: entry(&self.labels, labels)?, stack })
        };
        let activity = |found: v1::Activity| {
            anyhow::Ok((cause(found.cause), entry(&self.stacks, found.stack)?))
        };
        Ok(Stall {
            cause: cause(stall.cause),
            usual_ns: stall.usual_ns,
            woken_by: from_number(&WokenBy::ALL, stall.woken_by).unwrap_or_default(),
            waker: stall.waker.map(party).transpose()?,
            culprit: stall.culprit.map(party).transpose()?,
            activity: stall.activity.map(activity).transpose()?,
            dropped_waits: stall.dropped_waits,
        })
    }

    fn frame(&self, frame: v1::Frame) -> Result<Frame> {
        let line = |line: v1::Line| {
            Ok(Line {
                function: self.text(line.function)?,
                file: self.text(line.file)?,
                line: line.line,
                start_line: line.start_line,
            })
        };
        Ok(Frame {
            kind: from_number(&FrameKind::ALL, frame.kind).unwrap_or(FrameKind::Native),
            module: (frame.module != 0).then(|| entry(&self.modules, frame.module)).transpose()?,
            address: frame.address,
            into_function: frame.into_function,
            lines: frame.lines.into_iter().map(line).collect::<Result<_>>()?,
        })
    }

    fn labels(&self, labels: v1::Labels) -> Result<Labels> {
        Ok(Labels {
            pid: labels.pid,
            tid: labels.tid,
            comm: self.text(labels.comm)?,
            process: self.text(labels.process)?,
            cgroup: self.text(labels.cgroup)?,
            unit: self.text(labels.unit)?,
            container_id: self.text(labels.container_id)?,
            pod_uid: self.text(labels.pod_uid)?,
            title: self.text(labels.title)?,
            pod: self.text(labels.pod)?,
            namespace: self.text(labels.namespace)?,
            container: self.text(labels.container)?,
        })
    }
}

fn entry<T: Clone>(table: &[T], reference: u32) -> Result<T> {
    let found = table.get((reference as usize).wrapping_sub(1));
    found.cloned().context("the samples are damaged: they refer to an entry that was never sent")
}
