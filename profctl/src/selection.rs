//! The flags that choose samples.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use profiler_model::time::{nanos, parse_duration, parse_time};
use profiler_model::{Kind, Selection};

use crate::input::Input;
use crate::output::{self, Output};
use crate::{Usage, client, file, one_of};

#[derive(clap::Args, Clone)]
#[group(id = "selection")]
#[command(next_help_heading = "Selection")]
pub struct Flags {
    #[command(flatten)]
    file: file::Flags,
    /// All threads of this process. Like the other selectors, it can be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// This thread
    #[arg(long = "tid", value_name = "TID", value_delimiter = ',')]
    tids: Vec<u32>,
    /// Threads or processes with such a name
    #[arg(long = "comm", value_name = "GLOB")]
    comms: Vec<String>,
    /// This cgroup and those below it
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<String>,
    /// This systemd unit; nginx means nginx.service
    #[arg(long = "unit", value_name = "NAME")]
    units: Vec<String>,
    /// The container whose id starts like this, or that has this name in its pod
    #[arg(long = "container", value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    containers: Vec<String>,
    /// Kubernetes pods with such a name, or such a NAMESPACE/NAME
    #[arg(long = "pod", value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pods: Vec<String>,
    /// The pods of this Kubernetes namespace
    #[arg(long = "namespace", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespaces: Vec<String>,
    /// From this time: 5m, 03:12:07.250, 'yesterday 03:12', RFC 3339 or Unix time [default: a minute before the end]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// Around this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with_all = ["since", "until"])]
    at: Option<String>,
    /// The length of the range whose middle is --at [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "at", value_parser = parse_duration)]
    window: Option<Duration>,
    /// The kind of sample [default: cpu, or memory in a recording of that]
    #[arg(long, ignore_case = true, value_parser = one_of(&Kind::OF_PROFILES, Kind::name))]
    kind: Option<Kind>,
    /// Only stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    focus: Vec<String>,
    /// No stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
}

impl Flags {
    pub fn open(&self, agent: &client::Flags) -> Result<(Input, Selection)> {
        let input = Input::open(&self.file, agent)?;
        let selection = self.selection(&input)?;
        Ok((input, selection))
    }

    /// Relative times count from now, so a live view calls this again for each query.
    pub fn selection(&self, input: &Input) -> Result<Selection> {
        self.resolve(input).map_err(|error| Usage(format!("{error:#}")).into())
    }

    pub fn output(&self, path: &Path) -> Result<Output> {
        self.file.input.iter().try_for_each(|input| output::require_distinct(path, input))?;
        Output::open(path)
    }

    /// For a command that has a kind of its own.
    pub fn refuse_kind(&self, reason: &str) -> Result<()> {
        anyhow::ensure!(!self.names_a_kind(), crate::Usage(format!("{reason}; leave out --kind")));
        Ok(())
    }

    pub fn names_a_kind(&self) -> bool {
        self.kind.is_some()
    }

    pub fn with_range(&self, since: &str, until: &str) -> Self {
        Self { since: Some(since.into()), until: Some(until.into()), at: None, ..self.clone() }
    }

    pub fn with_file(&self, path: &Path) -> Self {
        Self { file: file::Flags { input: Some(path.into()), ..self.file.clone() }, ..self.clone() }
    }

    fn resolve(&self, input: &Input) -> Result<Selection> {
        let Self {
            pids,
            tids,
            comms,
            cgroups,
            units,
            containers,
            pods,
            namespaces,
            kind,
            focus,
            ignore,
            ..
        } = self.clone();
        let now = jiff::ZonedDateTime::now();
        let parse = |text: &str| {
            let Some(offset) = text.trim().strip_prefix('+') else { return parse_time(text, &now) };
            let remedy = "give one with -i, or write a time like 5m";
            let start = input.start().with_context(|| {
                format!("{text} counts from the start of a file that has times; {remedy}")
            })?;
            Ok(start.plus(nanos(parse_duration(offset)?)))
        };
        let kind = kind.unwrap_or_else(|| input.usual_kind());
        let time = |text: &Option<String>| text.as_deref().map(parse).transpose();
        let half = nanos(self.window.unwrap_or(Duration::from_secs(10))) / 2;
        let (since, until) = match time(&self.at)? {
            Some(at) => (Some(at.minus(half)), Some(at.plus(half))),
            None => (time(&self.since)?, time(&self.until)?),
        };
        let selection = Selection {
            since,
            until,
            kind,
            pids,
            tids,
            comms,
            cgroups,
            units,
            containers,
            pods,
            namespaces,
            focus,
            ignore,
        };
        selection.compile()?;
        Ok(selection)
    }
}

/// The help of `--since`, for a command whose usual range has this length.
pub fn since_help(length: &str) -> String {
    format!(
        "From this time: 5m, 03:12:07.250, 'yesterday 03:12', RFC 3339 or Unix time [default: {length} before the end]"
    )
}
