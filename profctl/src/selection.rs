//! The flags that choose samples, and what to say when they choose none.

use std::time::Duration;

use anyhow::{Result, bail};
use profiler_agent::processes::host;
use profiler_model::time::{UnixNanos, format_duration, nanos, parse_duration, parse_time};
use profiler_model::{Kind, Selection, Source, Totals};

use crate::client::Agent;
use crate::{Usage, one_of};

#[derive(clap::Args, Clone)]
#[group(id = "selection")]
#[command(next_help_heading = "Selection")]
pub struct Flags {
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
    /// The container whose id starts like this
    #[arg(long = "container", value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    containers: Vec<String>,
    /// From this time: 5m, 03:12:07.250 or RFC 3339 [default: a minute before the end]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// Around this time
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    at: Option<String>,
    /// The length of the range whose middle is --at [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "at", value_parser = parse_duration)]
    window: Option<Duration>,
    /// The kind of sample
    #[arg(long, default_value = "cpu", ignore_case = true, value_parser = one_of(&[Kind::Cpu, Kind::OffCpu], Kind::name))]
    kind: Kind,
    /// Only stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    focus: Vec<String>,
    /// No stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
}

impl Flags {
    /// Relative times count from now, so a live view calls this again for each query.
    pub fn selection(&self) -> Result<Selection> {
        self.resolve().map_err(|error| Usage(format!("{error:#}")).into())
    }

    fn resolve(&self) -> Result<Selection> {
        let Self { pids, tids, comms, cgroups, units, containers, kind, focus, ignore, .. } =
            self.clone();
        let now = jiff::ZonedDateTime::now();
        let time =
            |text: &Option<String>| text.as_deref().map(|text| parse_time(text, &now)).transpose();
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
            focus,
            ignore,
        };
        selection.compile()?;
        Ok(selection)
    }
}

/// An empty result is an error that gives the likeliest cause.
pub fn totals(agent: &Agent, selection: &Selection) -> Result<Totals> {
    let totals = agent.totals(selection)?;
    if totals.is_empty() {
        require_live_pids(selection)?;
        bail!("{}", why_empty(agent, selection, &totals)?);
    }
    Ok(totals)
}

/// Call this only when the pids have no samples. A process that has ended may well have some.
pub fn require_live_pids(selection: &Selection) -> Result<()> {
    match selection.pids[..] {
        [pid] if !host::exists(pid) => bail!(
            "there is no process {pid}, and no sample of one in this range; check the pid, or widen --since"
        ),
        [pid] if host::process_of(pid).is_some_and(|process| process != pid) => {
            bail!("{pid} is a thread; choose it with --tid")
        }
        _ => Ok(()),
    }
}

fn why_empty(agent: &Agent, selection: &Selection, totals: &Totals) -> Result<String> {
    let status = agent.status()?;
    if totals.coverage.range.is_none() {
        return Ok(match status.oldest_unix_ns {
            0 => "the agent has only just started; try again in a second".into(),
            oldest => format!(
                "the agent has no data for that range; its samples start at {}",
                UnixNanos(oldest).local("%F %T %Z")
            ),
        });
    }
    if selection.kind == Kind::OffCpu {
        let threshold = format_duration(status.wait_threshold_ns);
        return Ok(format!(
            "no wait of {threshold} or more has ended in this range; widen --since, or use `profctl record --off-cpu`"
        ));
    }
    let cause = match selection.pids[..] {
        _ if !selection.focus.is_empty() || !selection.ignore.is_empty() => {
            "no stack passes --focus and --ignore".into()
        }
        [pid] => {
            format!("process {pid} has no samples in this range, so it was idle or is out of scope")
        }
        _ => "nothing that was chosen has samples in this range".into(),
    };
    Ok(format!("{cause} (the agent samples {}); put it under load, or widen --since", status.scope))
}

/// Says which processes need a flag before their code has names.
pub fn advise(totals: &Totals) {
    profiler_agent::runtimes::jit::advice(totals)
        .iter()
        .for_each(|line| eprintln!("profctl: {line}"));
}
