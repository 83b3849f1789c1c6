//! CPU samples: a clock on each CPU that is online runs the sampler.

mod rate;
mod throttling;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};

pub use throttling::StoppedTime;

use crate::sys::Programs;
use crate::sys::perf::{self, CpuEvent, Sampler};

#[derive(Clone, Copy)]
pub struct ClockOptions {
    /// Zero for no samples. The events then only carry the records of processes.
    pub frequency_hz: u32,
    /// Sample cycles with the CPU's branch records, and not the clock in BPF.
    pub branches: bool,
    pub samples_when_idle: bool,
}

pub struct Clocks {
    /// `None` if branches are sampled instead, or nothing is.
    sampler: Option<OwnedFd>,
    samples_branches: bool,
    samples_when_idle: bool,
    wanted_hz: u32,
    pub frequency_hz: u32,
    pub events: BTreeMap<u32, CpuEvent>,
}

impl Clocks {
    pub fn new(programs: &Programs, options: ClockOptions) -> Result<Self> {
        Ok(Self {
            sampler: (options.frequency_hz > 0 && !options.branches)
                .then(|| programs.sampler())
                .transpose()?,
            samples_branches: options.branches,
            samples_when_idle: options.samples_when_idle,
            wanted_hz: options.frequency_hz,
            frequency_hz: rate::allowed_frequency(options.frequency_hz),
            events: BTreeMap::new(),
        })
    }

    pub fn period_ns(&self) -> u64 {
        rate::period_ns(self.frequency_hz)
    }

    /// The frequency to change to, if the kernel's limit has changed.
    pub fn new_frequency(&self) -> Option<u32> {
        let allowed = self.sampler.as_ref().map(|_| rate::allowed_frequency(self.wanted_hz));
        allowed.filter(|allowed| *allowed != self.frequency_hz)
    }

    pub fn set_frequency(&mut self, frequency_hz: u32) -> Result<()> {
        self.frequency_hz = frequency_hz;
        Ok(self.events.values().try_for_each(|event| event.set_period(self.period_ns()))?)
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
        let sampler = self.sampler.as_ref().map(|program| Sampler {
            program: program.as_fd(),
            period_ns: self.period_ns(),
            runs_when_idle: self.samples_when_idle,
        });
        match self.samples_branches.then_some(self.frequency_hz) {
            Some(frequency_hz) => CpuEvent::open_for_branches(cpu, frequency_hz).map_err(|error| {
                anyhow!("this CPU gives no branch records ({error}), and virtual machines rarely do; record without --branches")
            }),
            None => CpuEvent::open(cpu, sampler).map_err(|error| anyhow!("cannot sample CPU {cpu}: {error}; run `profctl doctor`")),
        }
    }
}
