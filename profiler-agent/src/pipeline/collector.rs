//! Starts and stops the live pipeline.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::eventfd::{EfdFlags, EventFd};
use profiler_model::{Block, Coverage};

use super::drain::{Drain, DrainedBatch};
use super::name::{self, Namer};
use super::novelty::Novelty;
use super::options::{Options, UnwindMode};
use super::scope_filter::{ScopeFilter, check_pids};
use super::statistics::{SharedStatistics, Statistics};
use super::user_stacks::UserStacks;
use super::walk::{WalkedBatch, Walker};
use super::{drain, queue};
use crate::binaries::Binaries;
use crate::health;
use crate::processes::Processes;
use crate::processes::host::Proc;
use crate::publish::Publisher;
use crate::runtimes::{FrameNamers, Setup};
use crate::sources::allocations::{Ledger, Probes, SharedProbes};
use crate::sources::calls::Tracer;
use crate::sources::waits::{OpenWaits, Switches, WaitOptions, Waits};
use crate::sys::{Monotonic, Programs, Targets, checks};

/// How much time a block covers, roughly.
const BLOCK: Duration = Duration::from_millis(400);

/// Everything is loaded and attached, nothing is collected yet, and no thread has started.
pub struct Prepared {
    options: Options,
    programs: Programs,
    waits: Option<Waits>,
    /// Those of the pipeline that this one replaces.
    pub earlier_waits: Option<OpenWaits>,
    pub tracer: Option<Tracer>,
}

pub struct Collector {
    pub options: Options,
    pub statistics: SharedStatistics,
    pub targets: Targets,
    /// The thread that walks hands them back as it ends.
    frame_namers: mpsc::Receiver<FrameNamers>,
    pub open_waits: Option<OpenWaits>,
    /// Its probes stay attached until it is dropped.
    pub tracer: Option<Tracer>,
    pub allocator_probes: Option<SharedProbes>,
    stop: Arc<EventFd>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl Prepared {
    pub fn new(options: &Options) -> Result<Self> {
        check_pids(&options.scope.pids)?;
        checks::require(options.allow_unsafe_kernel)?;
        let options = options.clone();
        let programs = Programs::load(&options.for_loading())?;
        let mut waits =
            options.waits.as_ref().map(|waits| Waits::load(&programs.loader, waits)).transpose()?;
        waits.iter_mut().try_for_each(Waits::attach)?;
        let tracer = options.tracing.as_ref().map(|tracing| {
            let needs_switches = tracing.settings().split != 0 && waits.is_none();
            let switches =
                needs_switches.then(|| Switches::load(&programs.loader)?.attach()).transpose()?;
            Tracer::attach(&programs, tracing, &options.scope, switches)
        });
        Ok(Self { tracer: tracer.transpose()?, options, programs, waits, earlier_waits: None })
    }

    /// Events are being taken when this returns. `sink` gets them from another thread.
    pub fn start(self, mut sink: impl FnMut(Block) + Send + 'static) -> Result<Collector> {
        let Self { options, programs, waits, earlier_waits, mut tracer } = self;
        let (binaries, budget) = (Arc::new(Binaries::default()), options.budget);
        let publisher = Publisher::new(&programs, options.table_pages());
        let publisher =
            (options.unwind == UnwindMode::Auto).then(|| Arc::new(Mutex::new(publisher)));
        let setup = Setup { budget, names_late: options.names_late, is_live: true };
        let user_stacks = UserStacks::new(Arc::clone(&binaries), publisher.clone(), setup);
        let (walker_has_ended, frame_namers) = mpsc::sync_channel(1);
        let mut walker =
            Walker::new(Processes::new(Box::new(Proc(Arc::clone(&binaries))), budget), user_stacks);
        let functions = tracer.as_ref().map_or(&[][..], |tracer| &tracer.functions);
        let mut namer = Namer::new(Arc::clone(&binaries), functions, budget);
        namer.novelty = options.is_daemon.then(Novelty::default);
        if let Some(shortest) = options.waits.as_ref().and_then(WaitOptions::shortest_stall) {
            namer.find_stalls(shortest);
        }
        let (targets, scope) =
            (programs.targets.clone(), ScopeFilter::new(&options.scope, &programs)?);
        if options.waits.as_ref().is_some_and(|waits| waits.with_unfinished) {
            scope.add_present_members();
        }
        walker.placements.kubelet_logs.clone_from(&options.kubelet_logs);
        walker.titles = options.titles.then(Default::default);
        if options.has_user_frames() {
            walker.unread = scope.present();
            walker.prepare_runtimes();
        }
        let open_waits = waits.as_ref().map(|waits| waits.open.clone());
        let allocator_probes = options.allocations.map(|_| Probes::load(&programs)).transpose()?;
        if let Some(allocations) = options.allocations {
            namer.keep_allocations(Ledger::new(
                programs.map("LIVE_BLOCKS")?,
                allocations.sample_bytes,
            ));
        }
        let mut drain = Drain::new(
            programs,
            waits,
            scope,
            binaries,
            publisher,
            &options,
            earlier_waits.as_ref(),
        )?;
        tracer.iter_mut().try_for_each(Tracer::arm)?;
        if let Some(probes) = allocator_probes.clone() {
            walker.unread.iter().for_each(|pid| probes.update(*pid));
            if !walker.unread.is_empty() {
                probes.require_an_allocator()?;
            }
            probes.switch(true)?;
            let (new_code, changed) = mpsc::channel();
            drain.new_code = Some(new_code);
            thread::Builder::new()
                .name("allocators".into())
                .spawn(move || probes.follow(&changed))?;
        }

        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let mut collector = Collector {
            options,
            statistics: SharedStatistics::default(),
            targets,
            frame_namers,
            open_waits,
            tracer,
            allocator_probes,
            stop: Arc::clone(&stop),
            threads: Vec::new(),
        };
        collector.statistics.update(|statistics| {
            [statistics.drained_at, statistics.named_until] = [Monotonic::now(); 2];
            statistics.frequency_hz = drain.frequency_hz();
        });
        let (to_walker, drained) = queue::new(budget.queue_bytes());
        let (to_namer, walked) = queue::new::<WalkedBatch>(budget.queue_bytes());
        let statistics = collector.statistics.clone();
        collector.spawn("name", move || {
            let mut last = Coverage::default();
            let mut pass_on = |block: Block, namer: &Namer| {
                statistics.update(|statistics| namer.count_stalls(&block, statistics));
                sink(block);
            };
            for mut batch in walked {
                let block = namer.name(&mut batch);
                last = block.coverage.without_amounts();
                pass_on(block, &namer);
                statistics.update(|statistics| name::count(&batch, statistics));
            }
            namer.finish(&last).into_iter().for_each(|block| pass_on(block, &namer));
            Ok(())
        })?;
        collector.spawn("walk", move || {
            walk_all(&mut walker, drained, &to_namer)?;
            drop(to_namer);
            let _ = walker_has_ended.send(walker.into_frame_namers());
            Ok(())
        })?;
        let statistics = collector.statistics.clone();
        collector.spawn("drain", move || drain.run(&stop, &to_walker, &statistics))?;
        Ok(collector)
    }
}

impl Collector {
    fn spawn(
        &mut self,
        name: &'static str,
        run: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name.into()).spawn(move || {
            health::enter_stage(name);
            run()
        })?);
        Ok(())
    }

    /// After [`Self::stop`], names the frames that got their names only as their process ended.
    pub fn name_late(&self, blocks: &mut [Block]) {
        self.frame_namers.try_iter().for_each(|mut namers| namers.name_late(blocks));
    }

    /// If so, [`Self::stop`] tells why.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Returns once the sink has had every sample that was taken, and has been dropped.
    pub fn stop(&mut self) -> Result<Statistics> {
        self.tracer.iter().try_for_each(Tracer::disarm)?;
        self.allocator_probes.iter().try_for_each(|probes| probes.switch(false))?;
        self.stop.write(1)?;
        // Later stages come first, since the failure of one also stops those before it.
        let results = self
            .threads
            .drain(..)
            .map(|thread| thread.join().map_err(|_| anyhow!("a stage panicked"))?);
        results.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
        Ok(self.statistics.get())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

fn walk_all(
    walker: &mut Walker,
    drained: impl Iterator<Item = DrainedBatch>,
    out: &queue::Sender<WalkedBatch>,
) -> Result<()> {
    let send = |mut batch: WalkedBatch| {
        if out.is_full() {
            batch.drop_samples();
        }
        let bytes = batch.bytes();
        out.send(batch, bytes)
    };
    for batch in drained {
        // A block states one period for all of its samples.
        if !walker.is_empty() && walker.in_hand().period_ns != batch.period_ns {
            send(walker.take())?;
        }
        walker.feed(batch);
        let in_hand = walker.in_hand();
        if walker.pending() >= BLOCK
            || in_hand.samples.len() >= drain::BATCH_EVENTS
            || in_hand.bytes() >= out.limit() / 4
        {
            send(walker.take())?;
        }
    }
    // A batch that nothing was fed to has no range.
    if walker.is_empty() { Ok(()) } else { send(walker.take()) }
}
