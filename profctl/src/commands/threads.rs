//! `profctl threads`: a very short recording, of which each thread's last sample is kept.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use profiler_agent::budget::Budget;
use profiler_agent::ids::{Pid, Tid};
use profiler_agent::pipeline::{Options, Prepared};
use profiler_agent::processes::host;
use profiler_agent::sources::waits::WaitOptions;
use profiler_agent::sys::Scope;
use profiler_model::text::printable;
use profiler_model::views::site::{site, user_and_kernel_names};
use profiler_model::{FrameKind, Kind, Sample, Stack};
use serde_json::json;

use crate::table;

/// A thread that runs gets a sample in this time.
const WATCH: Duration = Duration::from_millis(100);
/// A runtime's frames come only once the kernel has the tables of the process.
const WAIT_FOR_TABLES: Duration = Duration::from_secs(2);
const THREADS_IN_A_HEADING: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Flags {
    /// The process
    #[arg(short, long)]
    pid: u32,
    /// How to print the result
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Run on a kernel whose version has the bug by which sampling freezes the host
    #[arg(long)]
    allow_unsafe_kernel: bool,
}

struct Thread {
    tid: u32,
    comm: String,
    /// `None` if it was never seen.
    sample: Option<Sample>,
}

impl Thread {
    fn state(&self) -> &'static str {
        match &self.sample {
            None => "unknown",
            Some(sample) if sample.kind == Kind::Cpu => "running",
            Some(sample)
                if sample
                    .stack
                    .frames
                    .iter()
                    .take(1)
                    .any(|leaf| leaf.names().any(|name| name == Stack::ASLEEP)) =>
            {
                "asleep"
            }
            Some(_) => "runnable",
        }
    }
}

pub fn run(flags: &Flags) -> Result<()> {
    let mut samples = last_samples(flags)?;
    let thread =
        |(tid, comm): (Tid, String)| Thread { tid: tid.0, comm, sample: samples.remove(&tid.0) };
    let mut threads = Vec::from_iter(host::threads(Pid(flags.pid)).map(thread));
    ensure!(!threads.is_empty(), "process {} has ended; choose one that is running", flags.pid);
    threads.sort_by_key(|thread| thread.tid);
    if flags.format == Format::Text {
        return print_text(&threads);
    }
    let row = |thread: &Thread| {
        let stack = thread.sample.as_ref().map(|sample| &*sample.stack);
        let [user, kernel] = stack.map(user_and_kernel_names).unwrap_or_default();
        json!({"pid": flags.pid, "tid": thread.tid, "comm": thread.comm, "state": thread.state(), "function": stack.map(site), "stack": user, "kernel_stack": kernel})
    };
    table::print_json(&json!({"rows": Vec::from_iter(threads.iter().map(row))}))
}

/// By thread.
fn last_samples(flags: &Flags) -> Result<BTreeMap<u32, Sample>> {
    let threshold = Duration::from_millis(1);
    let options = Options {
        frequency_hz: 999,
        scope: Scope { pids: vec![flags.pid], ..Scope::default() },
        budget: Budget::RECORDING,
        waits: Some(WaitOptions {
            threshold,
            per_second: None,
            with_unfinished: true,
            finds_stalls: false,
        }),
        allow_unsafe_kernel: flags.allow_unsafe_kernel,
        ..Options::default()
    };
    let (blocks, received) = mpsc::channel();
    let mut collector = Prepared::new(&options)?.start(move |block| drop(blocks.send(block)))?;
    let started = Instant::now();
    std::thread::sleep(WATCH);
    let lacks_tables = || {
        let statistics = collector.statistics.get();
        statistics.taken.iter().any(|count| *count > 0) && statistics.outcomes.is_empty()
    };
    if lacks_tables() {
        while lacks_tables() && started.elapsed() < WAIT_FOR_TABLES {
            std::thread::sleep(WATCH / 10);
        }
        std::thread::sleep(WATCH);
    }
    collector.stop()?;

    let has_runtime_frames = |sample: &Sample| {
        sample.stack.frames.iter().any(|frame| frame.kind == FrameKind::Interpreted)
    };
    let mut last = BTreeMap::<u32, Sample>::new();
    // A wait counts in its larger part. A thread that woke just as it was read has only native frames.
    for sample in received
        .into_iter()
        .flat_map(|block| block.samples)
        .filter(|sample| sample.weight.count > 0)
    {
        if has_runtime_frames(&sample)
            || !last.get(&sample.labels.tid).is_some_and(has_runtime_frames)
        {
            last.insert(sample.labels.tid, sample);
        }
    }
    Ok(last)
}

/// The smallest groups come first, because a large one is usually an idle pool.
fn print_text(threads: &[Thread]) -> Result<()> {
    let mut groups = BTreeMap::<_, Vec<&Thread>>::new();
    for thread in threads {
        let lines = thread.sample.as_ref().map(|sample| lines(&sample.stack));
        groups.entry((thread.state(), lines.unwrap_or_default())).or_default().push(thread);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, threads)| (threads.len(), threads[0].tid));
    let mut out = BufWriter::new(io::stdout());
    for ((state, lines), threads) in groups {
        let named = threads
            .iter()
            .take(THREADS_IN_A_HEADING)
            .map(|thread| format!("{} ({})", thread.comm, thread.tid));
        let mut names = Vec::from_iter(named).join(", ");
        if threads.len() > THREADS_IN_A_HEADING {
            names += &format!(" and {} more", threads.len() - THREADS_IN_A_HEADING);
        }
        let place = threads[0]
            .sample
            .as_ref()
            .map_or(", and did not run or wait for long enough to be seen".into(), |sample| {
                format!(" in {}", site(&sample.stack))
            });
        writeln!(out, "{}", printable(&format!("{names}: {state}{place}")))?;
        lines.iter().try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

/// Leaf first, with the place in the source where that is known.
fn lines(stack: &Stack) -> Vec<String> {
    let frames = stack.frames.iter().flat_map(|frame| {
        frame.names().enumerate().map(move |(depth, name)| match frame.lines.get(depth) {
            Some(line) if line.line != 0 => format!("{name}  {}:{}", line.file, line.line),
            _ => profiler_model::formats::folded::marked(&name, frame.kind == FrameKind::Kernel),
        })
    });
    let shown = frames.filter(|name| ![Stack::ASLEEP, Stack::RUNNABLE].contains(&&**name));
    shown.chain(stack.outcome.is_incomplete().then(|| Stack::INCOMPLETE.into())).collect()
}
