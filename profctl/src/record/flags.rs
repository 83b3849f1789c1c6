//! The flags of `profctl record`, and the options that they give the pipeline.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use profiler_agent::budget::Budget;
use profiler_agent::pipeline::{MAX_FREQUENCY_HZ, Options, UnwindMode};
use profiler_agent::sources::waits::WaitOptions;
use profiler_agent::sys::Scope;
use profiler_model::formats::Format;
use profiler_model::time::parse_duration;

use super::memory;
use super::results::CAPTURE;
use crate::{one_of, shown};

/// As `env` and `timeout` do, this tells the wrapper's own failure from the command's.
const PROFILER_FAILED: u8 = 125;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct Flags {
    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u32).range(1..=MAX_FREQUENCY_HZ.into()))]
    pub(super) frequency: u32,
    /// Stop after this long, as in 30s or 2m. A command then gets SIGTERM
    #[arg(short, long, value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,
    /// Where to write the profile; its name gives the format. Can be repeated
    #[arg(short, long = "output", value_name = "FILE", default_value = "flamegraph.svg")]
    pub(super) outputs: Vec<PathBuf>,
    /// The format, whatever the name
    #[arg(long, ignore_case = true, value_parser = one_of(&Format::ALL, Format::name))]
    pub(super) format: Option<Format>,
    /// Profile all threads of this process. Can be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', group = "target")]
    pub(super) pids: Vec<u32>,
    /// Also profile the descendants of each --pid
    #[arg(long, requires = "pids")]
    pub(super) children: bool,
    /// Profile this cgroup and those below it. Can be repeated
    #[arg(long = "cgroup", value_name = "PATH", group = "target")]
    pub(super) cgroups: Vec<PathBuf>,
    /// Profile every process
    #[arg(short, long, group = "target", conflicts_with_all = ["pids", "cgroups"])]
    pub(super) all: bool,
    /// Record waits as well as CPU time. Flame graphs then count microseconds
    #[arg(long)]
    pub(super) off_cpu: bool,
    /// Sample cycles with the CPU's last calls and returns, for `profctl branches`. Stacks then go by frame pointers
    #[arg(long, conflicts_with = "off_cpu")]
    pub(super) branches: bool,
    #[command(flatten)]
    pub(super) memory: memory::Flags,
    /// The shortest wait to record
    #[arg(long, value_name = "DURATION", default_value = "1ms", requires = "off_cpu", value_parser = parse_duration)]
    pub(super) min_wait: Duration,
    /// Do not give a Node.js or Java of an unknown version the flags that make it name its code
    #[arg(long)]
    pub(super) no_runtime_flags: bool,
    /// Where stacks are walked
    #[arg(long, value_name = "MODE", default_value = "auto", ignore_case = true)]
    pub(super) unwind: UnwindMode,
    /// Run on a kernel whose version has the bug by which sampling freezes the host
    #[arg(long)]
    pub(super) allow_unsafe_kernel: bool,
    /// Keep the command line of each process in a capture, to tell namesakes apart. Command lines can hold secrets
    #[arg(long)]
    pub(super) titles: bool,
    #[command(flatten)]
    pub(super) shown: shown::Flags,
    /// Run and profile this command, with its descendants
    #[arg(trailing_var_arg = true, group = "target", conflicts_with_all = ["pids", "cgroups", "all"])]
    pub(super) command: Vec<OsString>,
}

impl Flags {
    pub fn failure_status(&self) -> u8 {
        if self.command.is_empty() { 1 } else { PROFILER_FAILED }
    }

    pub(super) fn options(&self) -> Options {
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

    pub(super) fn title(&self) -> String {
        const MAX_CHARACTERS: usize = 100;
        let words = Vec::from_iter(self.command.iter().map(|word| word.to_string_lossy()));
        let title =
            if words.is_empty() { self.options().scope.to_string() } else { words.join(" ") };
        title.chars().take(MAX_CHARACTERS).collect()
    }
}
