//! A perf event on each CPU that is online.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};

use super::Options;
use crate::kernel::Programs;
use crate::kernel::perf::{self, CpuEvent};

pub struct Cpus {
    /// With its period.
    sampler: Option<(OwnedFd, u64)>,
    /// The frequency, if branches are sampled instead.
    branches_hz: Option<u32>,
    pub events: BTreeMap<u32, CpuEvent>,
}

impl Cpus {
    pub fn new(programs: &Programs, options: &Options) -> Result<Self> {
        let period_ns = options.period_ns();
        let program = (period_ns > 0 && !options.branches).then(|| programs.sampler());
        Ok(Self {
            sampler: program.transpose()?.map(|program| (program, period_ns)),
            branches_hz: options.branches.then_some(options.frequency_hz),
            events: BTreeMap::new(),
        })
    }

    /// Starts those that are missing, and shows each to `watch`.
    pub fn follow(&mut self, watch: impl Fn(&CpuEvent) -> Result<()>) -> Result<()> {
        for cpu in perf::online_cpus().context("cannot list the CPUs; mount /sys")? {
            if !self.events.contains_key(&cpu) {
                let event = self.open(cpu)?;
                watch(&event)?;
                self.events.insert(cpu, event);
            }
        }
        Ok(())
    }

    /// The kernel stops an event for good when its CPU goes offline. Returns whether one has come
    /// online, and so has run unseen for a while.
    pub fn notice_hotplug(&mut self, watch: impl Fn(&CpuEvent) -> Result<()>) -> bool {
        if self.events.is_empty() {
            return false;
        }
        let stopped = Vec::from_iter(self.events.extract_if(.., |_, event| !event.has_run()));
        let alive = self.events.len();
        // It fails for a CPU that is just coming or going, and the next attempt is soon.
        if let Err(error) = self.follow(watch) {
            tracing::debug!("{error:#}");
        }
        let has_new = self.events.len() > alive;
        if self.events.is_empty() {
            self.events.extend(stopped);
        }
        has_new
    }

    fn open(&self, cpu: u32) -> Result<CpuEvent> {
        let sampler =
            self.sampler.as_ref().map(|(program, period_ns)| (program.as_fd(), *period_ns));
        match self.branches_hz {
            Some(frequency_hz) => CpuEvent::open_for_branches(cpu, frequency_hz).map_err(|error| {
                anyhow!("this CPU gives no branch records ({error}), and virtual machines rarely do; record without --branches")
            }),
            None => CpuEvent::open(cpu, sampler).map_err(|error| anyhow!("cannot sample CPU {cpu}: {error}; run `profctl doctor`")),
        }
    }
}
