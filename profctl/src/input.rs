//! Where samples come from: the agent, or a file.

use anyhow::{Result, bail};
use profiler_agent::processes::host;

use profiler_model::time::{UnixNanos, format_duration};
use profiler_model::{Coverage, Detail, Kind, Selection, Sink, Source, Totals};

use crate::client::{self, Agent};
use crate::file::{self, ProfileFile};

pub enum Input {
    Agent(Box<Agent>),
    File(Box<ProfileFile>),
}

impl Source for Input {
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()> {
        match self {
            Self::Agent(agent) => agent.read(selection, detail, sink),
            Self::File(file) => file.read(selection, detail, sink),
        }
    }
}

impl Input {
    pub fn open(file: &file::Flags, agent: &client::Flags) -> Result<Self> {
        match &file.input {
            Some(path) => ProfileFile::open(path, file).map(|file| Self::File(file.into())),
            None if file.event.is_some() || file.symfs.is_some() => {
                bail!(crate::Usage("--event and --symfs are about a file; add -i FILE".into()))
            }
            None => agent.connect().map(|agent| Self::Agent(agent.into())),
        }
    }

    /// From which a time like `+12.5s` counts.
    pub fn start(&self) -> Option<UnixNanos> {
        if let Self::File(file) = self { file.start() } else { None }
    }

    /// Those that a file has, or that the agent records now.
    pub fn kinds(&self) -> Result<Vec<Kind>> {
        let status = match self {
            Self::Agent(agent) => agent.status()?,
            Self::File(file) => return Ok(file.kinds()),
        };
        let recorded = [true, status.wait_threshold_ns > 0, !status.rules.is_empty()];
        Ok(Kind::ALL
            .into_iter()
            .zip(recorded)
            .filter(|(_, is_recorded)| *is_recorded)
            .map(|(kind, _)| kind)
            .collect())
    }

    /// Call this only when the kind has no samples. One that is off now may well have been on.
    pub fn require_recorded(&self, kind: Kind) -> Result<()> {
        match kind {
            _ if matches!(self, Self::File(_)) || self.kinds()?.contains(&kind) => Ok(()),
            Kind::Call => bail!(
                "this agent has no rules for slow calls; add slow_calls to its config, or use `profctl funcslower`"
            ),
            _ => bail!(
                "this agent records no waits; set off_cpu.enabled in its config, and see its log"
            ),
        }
    }

    /// An empty result is an error that gives the likeliest cause.
    pub fn some_totals(&self, selection: &Selection, detail: Detail) -> Result<Totals> {
        let totals = self.totals(selection, detail)?;
        if totals.is_empty() {
            return Err(self.why_empty(selection, &totals.coverage));
        }
        Ok(totals)
    }

    pub fn why_empty(&self, selection: &Selection, coverage: &Coverage) -> anyhow::Error {
        let reason = match self {
            _ if coverage.range.is_some() && selection.looks_at_stacks() => {
                Ok("no stack that was chosen passes --focus and --ignore; loosen them".into())
            }
            Self::Agent(agent) => self
                .require_recorded(selection.kind)
                .and_then(|()| require_live_pids(agent, selection))
                .and_then(|()| why_agent_is_empty(agent, selection, coverage)),
            Self::File(file) => Ok(match file.start().filter(|_| coverage.range.is_none()) {
                Some(start) => format!(
                    "the file has no data for that range; it starts at {}, which is +0s",
                    start.local("%F %T %Z")
                ),
                None => format!(
                    "the file has no {} that were chosen; see what it has with `top --by process`",
                    selection.kind.things()
                ),
            }),
        };
        reason.map_or_else(|error| error, anyhow::Error::msg)
    }
}

/// Call this only when the pids have no samples. A process that has ended may well have some.
pub fn require_live_pids(agent: &Agent, selection: &Selection) -> Result<()> {
    match selection.pids[..] {
        _ if !agent.is_local => Ok(()),
        [pid] if !host::exists(pid) => bail!(
            "there is no process {pid}, and no sample of one in this range; check the pid, or widen --since"
        ),
        [pid] if host::process_of(pid).is_some_and(|process| process != pid) => {
            bail!("{pid} is a thread; choose it with --tid")
        }
        _ => Ok(()),
    }
}

fn why_agent_is_empty(agent: &Agent, selection: &Selection, coverage: &Coverage) -> Result<String> {
    let status = agent.status()?;
    if coverage.range.is_none() {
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
        [pid] => {
            format!("process {pid} has no samples in this range, so it was idle or is out of scope")
        }
        _ => "nothing that was chosen has samples in this range".into(),
    };
    Ok(format!("{cause} (the agent samples {}); put it under load, or widen --since", status.scope))
}
