//! `profctl record`: the agent's pipeline, for one run and one target.

mod command;
mod memory;
mod runtime_flags;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use profiler_agent::budget::Budget;
use profiler_agent::pipeline::{
    Collector, MAX_FREQUENCY_HZ, Options, Prepared, Statistics, TABLE_FULL, UnwindMode,
};
use profiler_agent::processes::host;
use profiler_agent::sources::waits::WaitOptions;
use profiler_agent::sys::Scope;
use profiler_model::formats::{Format, TimedFormat, TotalsFormat};
use profiler_model::time::parse_duration;
use profiler_model::{Block, Kind, Presenter, Totals};

use self::command::Ended;
use self::runtime_flags::RuntimeFlags;
use crate::output::{self, Output};
use crate::signals::{STOPPING, Signals};
use crate::table::percent;
use crate::{Usage, one_of, shown};

/// As `env` and `timeout` do, this tells the wrapper's own failure from the command's.
const PROFILER_FAILED: u8 = 125;
/// The one format that holds stalls.
const CAPTURE: Format = Format::Timed(TimedFormat::Capture);
/// How often to look whether the target is still there.
const CHECK: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct Flags {
    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u32).range(1..=MAX_FREQUENCY_HZ.into()))]
    frequency: u32,
    /// Stop after this long, as in 30s or 2m. A command then gets SIGTERM
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Where to write the profile; its name gives the format. Can be repeated
    #[arg(short, long = "output", value_name = "FILE", default_value = "flamegraph.svg")]
    outputs: Vec<PathBuf>,
    /// The format, whatever the name
    #[arg(long, ignore_case = true, value_parser = one_of(&Format::ALL, Format::name))]
    format: Option<Format>,
    /// Profile all threads of this process. Can be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', group = "target")]
    pids: Vec<u32>,
    /// Also profile the descendants of each --pid
    #[arg(long, requires = "pids")]
    children: bool,
    /// Profile this cgroup and those below it. Can be repeated
    #[arg(long = "cgroup", value_name = "PATH", group = "target")]
    cgroups: Vec<PathBuf>,
    /// Profile every process
    #[arg(short, long, group = "target", conflicts_with_all = ["pids", "cgroups"])]
    all: bool,
    /// Record waits as well as CPU time. Flame graphs then count microseconds
    #[arg(long)]
    off_cpu: bool,
    /// Sample cycles with the CPU's last calls and returns, for `profctl branches`. Stacks then go by frame pointers
    #[arg(long, conflicts_with = "off_cpu")]
    branches: bool,
    #[command(flatten)]
    memory: memory::Flags,
    /// The shortest wait to record
    #[arg(long, value_name = "DURATION", default_value = "1ms", requires = "off_cpu", value_parser = parse_duration)]
    min_wait: Duration,
    /// Do not give a Node.js or Java of an unknown version the flags that make it name its code
    #[arg(long)]
    no_runtime_flags: bool,
    /// Where stacks are walked
    #[arg(long, value_name = "MODE", default_value = "auto", ignore_case = true)]
    unwind: UnwindMode,
    /// Run on a kernel whose version has the bug by which sampling freezes the host
    #[arg(long)]
    allow_unsafe_kernel: bool,
    /// Keep the command line of each process in a capture, to tell namesakes apart. Command lines can hold secrets
    #[arg(long)]
    titles: bool,
    #[command(flatten)]
    shown: shown::Flags,
    /// Run and profile this command, with its descendants
    #[arg(trailing_var_arg = true, group = "target", conflicts_with_all = ["pids", "cgroups", "all"])]
    command: Vec<OsString>,
}

impl Flags {
    pub fn failure_status(&self) -> u8 {
        if self.command.is_empty() { 1 } else { PROFILER_FAILED }
    }

    fn options(&self) -> Options {
        let children = self.children || !self.command.is_empty();
        Options {
            frequency_hz: if self.memory.memory { 0 } else { self.frequency },
            allocations: self.memory.options(),
            scope: Scope {
                everything: self.all,
                pids: self.pids.clone(),
                children,
                cgroups: self.cgroups.clone(),
            },
            unwind: self.unwind,
            branches: self.branches,
            names_late: true,
            titles: self.titles,
            budget: Budget::RECORDING,
            waits: self.off_cpu.then_some(WaitOptions {
                threshold: self.min_wait,
                per_second: None,
                with_unfinished: true,
                finds_stalls: self
                    .outputs
                    .iter()
                    .any(|path| self.format.or(Format::of_path(path)) == Some(CAPTURE)),
            }),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            ..Options::default()
        }
    }

    fn title(&self) -> String {
        const MAX_CHARACTERS: usize = 100;
        let words = Vec::from_iter(self.command.iter().map(|word| word.to_string_lossy()));
        let title =
            if words.is_empty() { self.options().scope.to_string() } else { words.join(" ") };
        title.chars().take(MAX_CHARACTERS).collect()
    }
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    if !flags.command.is_empty() && flags.outputs.iter().any(|path| output::is_standard(path)) {
        bail!(Usage(
            "the command owns standard output, so -o - is not possible; name a file".into()
        ));
    }
    let signals = Signals::catch(STOPPING.into_iter().chain(command::ALSO_CAUGHT))?;
    let open = |path: &PathBuf| Ok((output::format_of(path, flags.format)?, Output::open(path)?));
    let outputs = flags.outputs.iter().map(open).collect::<Result<Vec<_>>>()?;

    flags.memory.begin(outputs.iter().map(|(format, _)| *format))?;

    let keeps_times = outputs.iter().any(|(format, _)| matches!(format, Format::Timed(_)));
    let (blocks, received) = mpsc::channel();
    let gatherer = std::thread::spawn(move || {
        if keeps_times {
            Vec::from_iter(received)
        } else {
            vec![Totals::from_iter(received).into_block()]
        }
    });
    let mut collector =
        Prepared::new(&flags.options())?.start(move |block| drop(blocks.send(block)))?;
    let deadline = flags.duration.and_then(|duration| Instant::now().checked_add(duration));
    let mut runtime_flags = None;
    let Ended { status, ran_to_its_end } = if flags.command.is_empty() {
        watch(flags, &collector, &signals, deadline)?;
        Ended { status: 0, ran_to_its_end: false }
    } else {
        let mut command = std::process::Command::new(&flags.command[0]);
        runtime_flags = (!flags.no_runtime_flags).then(|| RuntimeFlags::add_to(&mut command));
        match command::spawn(command.args(&flags.command[1..]), &collector, crate::sudo::caller()) {
            Ok(child) => command::supervise(child, &signals, deadline)?,
            Err(status) => return Ok(status.into()),
        }
    };
    let statistics = collector.stop()?;
    let Ok(mut blocks) = gatherer.join() else { bail!("the samples could not be added up") };

    blocks.iter_mut().for_each(|block| block.coverage.is_whole_run = ran_to_its_end);
    if flags.branches {
        blocks.iter_mut().for_each(|block| block.coverage.event = "cycles".into());
    }
    flags.memory.end(&collector, &mut blocks)?;
    collector.name_late(&mut blocks);
    let totals = Totals::from_iter(blocks.iter().map(without_stalls));
    runtime_flags.iter().for_each(|flags| flags.tidy(&statistics.started));

    if totals.is_empty() && flags.memory.memory {
        let reason = memory::why_empty(&collector);
        ensure!(!flags.command.is_empty(), reason);
        eprintln!("profctl: {reason}");
        return Ok(status.into());
    } else if totals.is_empty() && flags.command.is_empty() {
        bail!(
            "{} used no CPU time, so there are no samples; record it under load, or for longer",
            flags.title()
        );
    } else if totals.is_empty() {
        eprintln!(
            "profctl: the command used too little CPU time for one sample, so nothing was written; give it more work, or raise -F"
        );
        return Ok(status.into());
    }
    eprintln!("{}", summary(&totals, &statistics));
    flags.memory.report(&totals);
    crate::notes::advice(&totals);
    // One output that fails must not cost the others.
    let written: Vec<_> = outputs
        .into_iter()
        .map(|(format, output)| {
            let presentation = flags.shown.for_file(format);
            if format == Format::Totals(TotalsFormat::Svg) && memory::shown_in(TotalsFormat::Svg, &totals).is_empty() {
                eprintln!("profctl: there is nothing to draw; for all that was allocated, write a capture and use --kind allocations");
                return Ok(());
            }
            output.write_as(format, |out| match format {
                Format::Totals(format) => format.write(
                    &presentation.apply(&memory::shown_in(format, &totals)),
                    flags.shown.layout(&flags.title()),
                    out,
                ),
                Format::Timed(timed) => timed.write(&flags.title(), out, |sink| {
                    let mut presenter = Presenter::new(presentation);
                    blocks
                        .iter()
                        .map(if format == CAPTURE { Block::clone } else { without_stalls })
                        .try_for_each(|block| sink(presenter.block(block)))
                }),
            })
        })
        .collect();
    written.into_iter().collect::<Result<()>>()?;
    Ok(status.into())
}

/// A stall repeats time that the waits and the CPU samples already have.
fn without_stalls(block: &Block) -> Block {
    let mut block = block.clone();
    block.samples.retain(|sample| sample.kind != Kind::Stall);
    block
}

/// Returns at the deadline, on a signal, or when the chosen processes have all ended.
fn watch(
    flags: &Flags,
    collector: &Collector,
    signals: &Signals,
    deadline: Option<Instant>,
) -> Result<()> {
    let until = flags.duration.map_or(String::new(), |duration| format!(" for {duration:?}"));
    let what = match collector.statistics.get().frequency_hz {
        _ if flags.memory.memory => format!("the allocations of {}", flags.title()),
        frequency_hz => format!("{} at {frequency_hz} Hz", flags.title()),
    };
    eprintln!("Recording {what}{until}. Ctrl-C to end.");
    let has_ended = || {
        !flags.all
            && flags.cgroups.is_empty()
            && !collector.targets.keys().into_iter().any(host::is_running)
    };
    loop {
        let left = deadline.map_or(CHECK, |deadline| deadline - Instant::now());
        let stopped = signals
            .wait(left.min(CHECK))?
            .is_some_and(|received| STOPPING.contains(&received.signal));
        if stopped || left.is_zero() || has_ended() || collector.has_failed() {
            return Ok(());
        }
    }
}

fn summary(totals: &Totals, statistics: &Statistics) -> String {
    let walks = statistics.walks_in_kernel + statistics.walks_in_agent;
    let incomplete = statistics.outcomes.iter().filter(|(outcome, _)| outcome.is_incomplete());
    let whole = walks.saturating_sub(incomplete.clone().map(|(_, count)| count).sum());
    let reasons: String =
        incomplete.map(|(outcome, count)| format!(", {count} {}", outcome.code())).collect();
    let mut text = format!(
        "{}. User stacks: {} whole{reasons}; {} walked in BPF.",
        totals.describe(),
        percent(whole, walks),
        percent(statistics.walks_in_kernel, walks),
    );
    for (reason, count) in &statistics.lost {
        let advice = if reason.ends_with(TABLE_FULL) {
            ", so less is shown as in use than there is; raise --sample-bytes or --max-blocks"
        } else if totals.coverage.counts_bytes() {
            ", so too little is shown; raise --sample-bytes"
        } else {
            "; lower -F, raise --min-wait, or profile fewer processes"
        };
        text += &format!("\nLost {count} samples ({reason}){advice}.");
    }
    text
}
