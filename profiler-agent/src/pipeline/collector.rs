//! Starts and stops the live pipeline.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::eventfd::{EfdFlags, EventFd};
use profiler_model::Block;

use super::drain::Drain;
use super::name::{self, Namer};
use super::scope_filter::{ScopeFilter, check_pids};
use super::statistics::{Shared, Statistics};
use super::walk::Walker;
use super::{drain, queue, walk};
use crate::binaries::Binaries;
use crate::kernel::{LoadOptions, Programs, Scope, Targets, checks, perf};
use crate::processes::Processes;
use crate::processes::host::Proc;
use crate::symbols::Frames;
use crate::unwind::{MAX_PUBLISHED_PROCESSES, PAGE_BYTES, Publisher, Unwinder};

pub const MAX_FREQUENCY_HZ: u32 = 10_000;
/// How much time a block covers, roughly.
const BLOCK: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnwindMode {
    /// Walk in the kernel, and copy a stack only where that cannot go on.
    #[default]
    Auto,
    /// Always copy the stack, and walk it in user space.
    Copy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub frequency_hz: u32,
    pub scope: Scope,
    pub unwind: UnwindMode,
    pub kernel_table_bytes: u64,
    pub allow_unsafe_kernel: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            frequency_hz: 99,
            scope: Scope::default(),
            unwind: UnwindMode::Auto,
            kernel_table_bytes: 8 << 20,
            allow_unsafe_kernel: false,
        }
    }
}

pub struct Collector {
    /// It may be lower than was asked for.
    pub frequency_hz: u32,
    pub statistics: Shared,
    pub targets: Targets,
    stop: Arc<EventFd>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl Collector {
    /// Samples are being taken when this returns. `sink` gets them from another thread.
    pub fn start(options: &Options, mut sink: impl FnMut(Block) + Send + 'static) -> Result<Self> {
        check_pids(&options.scope.pids)?;
        checks::require(options.allow_unsafe_kernel)?;
        let frequency_hz = allowed_frequency(options.frequency_hz);
        let period_ns = 1_000_000_000 / u64::from(frequency_hz);
        let max_table_pages = (options.kernel_table_bytes / PAGE_BYTES).try_into()?;
        let programs = Programs::load(&LoadOptions {
            scope: &options.scope,
            ring_bytes: ring_bytes(frequency_hz),
            max_processes: MAX_PUBLISHED_PROCESSES,
            max_table_pages,
        })?;

        let binaries = Arc::new(Binaries::default());
        let publisher = Publisher::new(
            programs.processes.clone(),
            programs.table_pages.clone(),
            max_table_pages,
        );
        let unwinder = Unwinder::new(
            Arc::clone(&binaries),
            (options.unwind == UnwindMode::Auto).then_some(publisher),
        );
        let walker = Walker::new(Processes::new(Box::new(Proc(Arc::clone(&binaries)))), unwinder);
        let mut namer = Namer::new(Frames::new(Arc::clone(&binaries)), period_ns);
        let (targets, scope) =
            (programs.targets.clone(), ScopeFilter::new(&options.scope, &programs)?);
        let drain = Drain::new(programs, scope, binaries, period_ns)?;

        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let mut collector = Self {
            frequency_hz,
            statistics: Shared::default(),
            targets,
            stop: Arc::clone(&stop),
            threads: Vec::new(),
        };
        let (to_walker, drained) = queue::new();
        let (to_namer, walked) = queue::new::<walk::Batch>();
        let statistics = collector.statistics.clone();
        collector.spawn("name", move || {
            for mut batch in walked {
                sink(namer.name(&mut batch));
                statistics.update(|statistics| name::count(&batch, statistics));
            }
            Ok(())
        })?;
        collector.spawn("walk", move || walk_all(walker, drained, &to_namer))?;
        let statistics = collector.statistics.clone();
        collector.spawn("drain", move || drain.run(&stop, &to_walker, &statistics))?;
        Ok(collector)
    }

    fn spawn(
        &mut self,
        name: &str,
        run: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }

    /// If so, [`Self::stop`] tells why.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Returns once the sink has had every sample that was taken.
    pub fn stop(mut self) -> Result<Statistics> {
        self.join()?;
        Ok(self.statistics.get())
    }

    fn join(&mut self) -> Result<()> {
        self.stop.write(1)?;
        // Later stages come first, since the failure of one also stops those before it.
        let results = self
            .threads
            .drain(..)
            .map(|thread| thread.join().map_err(|_| anyhow!("a stage panicked"))?);
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

fn walk_all(
    mut walker: Walker,
    drained: impl Iterator<Item = drain::Batch>,
    out: &queue::Sender<walk::Batch>,
) -> Result<()> {
    let send = |mut batch: walk::Batch| {
        if out.is_full() {
            batch.drop_samples();
        }
        let bytes = batch.bytes();
        out.send(batch, bytes)
    };
    for batch in drained {
        walker.feed(batch);
        if walker.pending() >= BLOCK {
            send(walker.take())?;
        }
    }
    send(walker.take())
}

/// Above the kernel's limit it would throttle the event, and the weights would be wrong.
fn allowed_frequency(wanted: u32) -> u32 {
    let limit =
        checks::sysctl("perf_event_max_sample_rate").map_or(u32::MAX, |limit| limit.max(1) as u32);
    if wanted > limit {
        tracing::warn!(
            "sampling at {limit} Hz, not {wanted}; raise kernel.perf_event_max_sample_rate for more"
        );
    }
    wanted.min(limit)
}

/// Room for an eighth of a second in which every sample is a full stack copy.
fn ring_bytes(frequency_hz: u32) -> u32 {
    let cpus = perf::online_cpus().map_or(1, |cpus| cpus.len() as u64);
    (cpus * u64::from(frequency_hz) * (8 << 10)).clamp(1 << 20, 16 << 20).next_power_of_two() as u32
}
