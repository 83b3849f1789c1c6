//! How a traced call is written, by the commands that trace and by `profctl slow`.

use std::io::{self, Write};

use profiler_agent::sys::Monotonic;
use profiler_model::formats::folded::marked;
use profiler_model::text::printable;
use profiler_model::time::UnixNanos;
use profiler_model::{FrameKind, Sample, Stack};
use serde_json::{Value, json};

pub fn function(sample: &Sample) -> &str {
    sample.call.as_ref().map_or("", |call| &call.function)
}

pub fn cpu(sample: &Sample) -> u32 {
    sample.call.as_ref().map_or(0, |call| call.cpu)
}

/// On and off the CPU, if that is known.
pub fn split(sample: &Sample) -> Option<(u64, u64)> {
    let on_cpu = sample.call.as_ref()?.on_cpu_ns?;
    Some((on_cpu, sample.weight.nanos.saturating_sub(on_cpu)))
}

/// Writes times as ftrace does: seconds since boot, to the microsecond.
pub struct Uptime(UnixNanos);

impl Uptime {
    pub fn new() -> Self {
        Self(UnixNanos::now().minus(Monotonic::now().0))
    }

    pub fn of(&self, sample: &Sample) -> String {
        let micros = sample.time.map_or(0, |time| time.since(self.0)) / 1000;
        format!("{:5}.{:06}", micros / 1_000_000, micros % 1_000_000)
    }
}

/// Leaf first.
fn names(stack: &Stack) -> Vec<String> {
    let frames = stack
        .frames
        .iter()
        .flat_map(|frame| frame.names().map(|name| marked(&name, frame.kind == FrameKind::Kernel)));
    frames.chain(stack.outcome.is_incomplete().then(|| Stack::INCOMPLETE.into())).collect()
}

pub fn write_stack(stack: &Stack, out: &mut dyn Write) -> io::Result<()> {
    names(stack).iter().try_for_each(|name| writeln!(out, "        {}", printable(name)))?;
    writeln!(out)
}

/// The members that every event has.
pub fn event(sample: &Sample) -> Value {
    let labels = &sample.labels;
    json!({"time": sample.time, "cpu": cpu(sample), "pid": labels.pid, "tid": labels.tid, "comm": &*labels.comm, "function": function(sample)})
}

pub fn timed_event(sample: &Sample, with_stack: bool) -> Value {
    let mut event = event(sample);
    event["duration_ns"] = sample.weight.nanos.into();
    if let Some((on_cpu, off_cpu)) = split(sample) {
        (event["on_cpu_ns"], event["off_cpu_ns"]) = (on_cpu.into(), off_cpu.into());
    }
    if with_stack {
        event["stack"] = names(&sample.stack).into_iter().rev().collect();
    }
    event
}
