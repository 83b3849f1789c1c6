//! The Firefox Profiler's processed format, with a track for each thread.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryPairHandle, CpuDelta, FrameFlags, FrameInfo,
    ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle,
    Timestamp,
};
use rustc_hash::FxHashMap;

use super::NO_TIMES;
use crate::time::UnixNanos;
use crate::{FrameKind, Interned, Kind, Labels, Sample, Sink, Stack};

const DEFAULT_INTERVAL_NS: u64 = 1_000_000;

struct Builder {
    profile: Profile,
    start: UnixNanos,
    interval_ns: u64,
    /// By [`FrameKind`].
    categories: [CategoryPairHandle; 4],
    processes: FxHashMap<u32, ProcessHandle>,
    threads: FxHashMap<(u32, u32), (ThreadHandle, Interned<Labels>)>,
    stacks: FxHashMap<(ThreadHandle, Interned<Stack>), Option<StackHandle>>,
}

/// `blocks` hands all that goes into the file to the sink that it is given.
pub fn write(
    out: &mut dyn Write,
    title: &str,
    blocks: impl FnOnce(Sink) -> Result<()>,
) -> Result<()> {
    let mut builder = None;
    blocks(&mut |block| {
        for sample in block
            .samples
            .iter()
            .filter(|sample| sample.kind.totalling() == crate::Totalling::Summed)
        {
            let time = sample.time.context(NO_TIMES)?;
            let start = block.coverage.range.as_ref().map_or(time, |range| range.start);
            builder
                .get_or_insert_with(|| Builder::new(title, start, block.coverage.period_ns))
                .add(sample, time);
        }
        Ok(())
    })?;
    Ok(serde_json::to_writer(out, &builder.context("there are no samples to write")?.profile)?)
}

impl Builder {
    fn new(title: &str, start: UnixNanos, period_ns: u64) -> Self {
        let interval_ns = if period_ns == 0 { DEFAULT_INTERVAL_NS } else { period_ns };
        let reference = ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
            start.since(UnixNanos(0)),
        ));
        let mut profile = Profile::new(title, reference, SamplingInterval::from_nanos(interval_ns));
        profile.set_symbolicated(true);
        let categories = [
            ("User", CategoryColor::Yellow),
            ("Kernel", CategoryColor::Orange),
            ("JIT", CategoryColor::Green),
            ("Interpreted", CategoryColor::Blue),
        ];
        let categories = categories.map(|(name, colour)| profile.add_category(name, colour).into());
        Self {
            profile,
            start,
            interval_ns,
            categories,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    fn add(&mut self, sample: &Sample, time: UnixNanos) {
        let Self { profile, categories, .. } = self;
        let Labels { pid, tid, .. } = *sample.labels;
        let at = Timestamp::from_nanos_since_reference(time.since(self.start));
        let process = *self
            .processes
            .entry(pid)
            .or_insert_with(|| profile.add_process(sample.labels.process_name(), pid, at));
        let known = self.threads.get(&(pid, tid));
        let thread = known.map_or_else(
            || profile.add_thread(process, tid, at, pid == tid),
            |(thread, _)| *thread,
        );
        // The last name is the telling one, since a program has its parent's until it is executed.
        if known.is_none_or(|(_, labels)| *labels != sample.labels) {
            profile.set_thread_name(thread, &sample.labels.comm);
            profile.set_process_name(process, sample.labels.process_name());
            self.threads.insert((pid, tid), (thread, sample.labels.clone()));
        }
        let stack = *self.stacks.entry((thread, sample.stack.clone())).or_insert_with(|| {
            let root = sample
                .stack
                .outcome
                .is_incomplete()
                .then_some((Stack::INCOMPLETE.into(), FrameKind::Native));
            let names = sample
                .stack
                .frames
                .iter()
                .rev()
                .flat_map(|frame| frame.names().rev().map(|name| (name, frame.kind)));
            let frames =
                Vec::from_iter(root.into_iter().chain(names).map(|(name, kind)| FrameInfo {
                    frame: firefox::Frame::Label(profile.intern_string(&name)),
                    category_pair: categories[kind as usize],
                    flags: FrameFlags::empty(),
                }));
            profile.intern_stack_frames(thread, frames.into_iter())
        });
        // A wait weighs as much as the samples that would have been taken in it.
        let (cpu_ns, weight) = match sample.kind {
            Kind::Cpu => (self.interval_ns, sample.weight.count),
            _ => (0, sample.weight.nanos.div_ceil(self.interval_ns)),
        };
        profile.add_sample(
            thread,
            at,
            stack,
            CpuDelta::from_nanos(cpu_ns),
            weight.try_into().unwrap_or(i32::MAX),
        );
    }
}
