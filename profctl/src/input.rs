//! Where samples come from: the agent, or a file.

use anyhow::{Result, bail};
use profiler_model::time::UnixNanos;
use profiler_model::views::top::{Question, Ranking};
use profiler_model::{Detail, Kind, Presented, Selection, Sink, Source, Totals};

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

    /// The agent works it out if it can, since that is far quicker.
    pub fn rank(&self, selection: &Selection, question: Question) -> Result<Ranking> {
        /// Stacks are added to the table in batches, so that not all of them are held at once.
        const STACKS_IN_A_BATCH: usize = 100_000;
        if let Self::Agent(agent) = self
            && let Some(table) = agent.rank(selection, question, None)?
        {
            return Ok(table);
        }
        let (mut table, mut batch) = (Ranking::default(), Totals::default());
        Presented(self, question.presentation).read(
            selection,
            question.grouping.needs(),
            &mut |block| {
                batch.add(block);
                if batch.len() >= STACKS_IN_A_BATCH {
                    table.add(Ranking::new(&std::mem::take(&mut batch), question.grouping));
                }
                Ok(())
            },
        )?;
        table.add(Ranking::new(&batch, question.grouping));
        Ok(table.ranked(question.order, question.most))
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
        let has_waits = status.wait_threshold_ns > 0;
        let is_recorded = |kind: &Kind| match kind {
            Kind::Cpu => true,
            Kind::OffCpu => has_waits,
            Kind::Call => !status.rules.is_empty(),
            _ => (has_waits || *kind != Kind::Stall) && status.kinds.contains_key(kind.name()),
        };
        Ok(Kind::OF_AGENT.into_iter().filter(is_recorded).collect())
    }

    /// Those that a query may ask for. An older agent refuses the ones that it does not know.
    pub fn known_kinds(&self) -> Result<Vec<Kind>> {
        let Self::Agent(agent) = self else { return self.kinds() };
        let listed = agent.status()?.kinds;
        let is_known = |kind: &Kind| {
            matches!(kind, Kind::Cpu | Kind::OffCpu | Kind::Call)
                || listed.contains_key(kind.name())
        };
        Ok(Kind::OF_AGENT.into_iter().filter(is_known).collect())
    }

    /// The kind of a view that names none.
    pub fn usual_kind(&self) -> Kind {
        if let Self::File(file) = self { file.kinds()[0] } else { Kind::Cpu }
    }

    /// Call this only when the kind has no samples. One that is off now may well have been on.
    pub fn require_recorded(&self, kind: Kind) -> Result<()> {
        match kind {
            _ if matches!(self, Self::File(_)) || self.kinds()?.contains(&kind) => Ok(()),
            Kind::Call => bail!(
                "this agent has no rules for slow calls; add slow_calls to its config, or use `profctl funcslower`"
            ),
            Kind::Memory | Kind::Allocations => bail!(
                "the agent records no allocations; see which process grew with `profctl memory`, and then use `profctl record --memory --pid PID`"
            ),
            Kind::Resident => bail!("this agent is too old to record memory; upgrade it"),
            Kind::Stall if self.kinds()?.contains(&Kind::OffCpu) => {
                bail!("this agent is too old to find stalls; upgrade it")
            }
            _ => bail!(
                "this agent records no waits; set off_cpu.enabled in its config, and see its log"
            ),
        }
    }
}
