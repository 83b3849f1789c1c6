//! The first thread. It empties the kernel's rings, and waits for nothing else.

use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::EventFd;
use profiler_model::Kind;

use super::Options;
use super::counts::KernelCounts;
use super::pace::Pace;
use super::queue::Sender;
use super::scope_filter::ScopeFilter;
use super::statistics::{Losses, QUEUE_FULL, RING_FULL, SharedStatistics, THROTTLED, add_loss};
use crate::binaries::Binaries;
use crate::events::perf_samples::SampleLayout;
use crate::events::{Event, EventData, Merger, records, sideband};
use crate::ids::Pid;
use crate::publish::SharedPublisher;
use crate::sources::cpu::{Clocks, StoppedTime};
use crate::sources::resident::ResidentMemory;
use crate::sources::waits::{OpenWaits, Waits};
use crate::sys::perf::{self, CpuEvent};
use crate::sys::{MAX_THREADS, Monotonic, Outputs, Programs, TracepointLink};
use crate::{health, lock};

/// How long after its timestamp an event may still reach its ring.
const REORDER_WINDOW: Duration = Duration::from_millis(10);
const UPKEEP: Duration = Duration::from_secs(2);

/// This many are passed on without waiting for the tick. So few stay in the CPU's caches.
pub const BATCH_EVENTS: usize = 2048;
/// In a flood the ring never runs empty. Reading stops here, and the events are passed on.
const MAX_WAITING: usize = 32 << 10;

const STOP: u64 = 1;
const READABLE: u64 = 0;

pub struct DrainedBatch {
    pub events: Vec<Event>,
    pub range: Range<Monotonic>,
    pub period_ns: u64,
    pub lost: Losses,
}

pub struct Drain {
    outputs: Outputs,
    scope: ScopeFilter,
    binaries: Arc<Binaries>,
    publisher: Option<SharedPublisher>,
    waits: Option<Waits>,
    epoll: Epoll,
    /// This set leaves out perf's rings, so that the records of processes can gather.
    epoll_without_perf: Epoll,
    clocks: Clocks,
    decoder: records::Decoder,
    merger: Merger,
    /// What perf's rings held when they were last read.
    buffer: Vec<u8>,
    /// Everything before this has been passed on.
    watermark: Monotonic,
    pace: Pace,
    /// The programs that have started since the last batch. It is `None` if nobody asks.
    started: Option<Vec<(u32, PathBuf)>>,
    counts: KernelCounts,
    samples_branches: bool,
    stopped_time: StoppedTime,
    /// Whether the kernel has stopped a clock since its limit was last read.
    was_throttled: bool,
    /// The merger's events are passed on at once when they take this much memory.
    max_waiting_bytes: usize,
    /// How often a mapped file was not open already, as last read.
    misses: u64,
    /// Only the daemon reads it.
    resident: Option<ResidentMemory>,
    /// It is told of each process that has started or has mapped a file.
    pub new_code: Option<mpsc::Sender<Pid>>,
    _links: Vec<TracepointLink>,
}

impl Drain {
    /// Sampling starts here.
    pub fn new(
        programs: Programs,
        waits: Option<Waits>,
        scope: ScopeFilter,
        binaries: Arc<Binaries>,
        publisher: Option<SharedPublisher>,
        options: &Options,
        earlier_waits: Option<&OpenWaits>,
    ) -> Result<Self> {
        let clocks = Clocks::new(&programs, options.clocks())?;
        let mut drain = Self {
            decoder: records::Decoder::new(clocks.period_ns()),
            clocks,
            _links: if options.is_daemon {
                vec![programs.announce_new_programs()?, programs.report_oom_kills()?]
            } else {
                Vec::new()
            },
            resident: options.is_daemon.then(ResidentMemory::default),
            new_code: None,
            outputs: programs.into_outputs(),
            waits,
            scope,
            binaries,
            publisher,
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            epoll_without_perf: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            merger: Merger::default(),
            buffer: Vec::new(),
            watermark: Monotonic::now(),
            pace: Pace::new(options.is_daemon, Monotonic::now()),
            started: (options.names_late && options.scope.children).then(Vec::new),
            counts: KernelCounts::default(),
            samples_branches: options.branches,
            stopped_time: StoppedTime::default(),
            was_throttled: false,
            max_waiting_bytes: options.budget.queue_bytes() / 4,
            misses: 0,
        };
        watch(&drain.epoll, &drain.outputs.records, READABLE)?;
        watch(&drain.epoll_without_perf, &drain.outputs.records, READABLE)?;
        if options.has_user_frames() {
            drain.clocks.follow(|event| watch(&drain.epoll, event, READABLE))?;
        }
        drain.waits.iter().try_for_each(|waits| waits.begin(Monotonic::now(), earlier_waits))?;
        Ok(drain)
    }

    pub fn frequency_hz(&self) -> u32 {
        self.clocks.frequency_hz
    }

    fn is_flooded(&self) -> bool {
        self.merger.count() >= MAX_WAITING || self.merger.bytes() >= self.max_waiting_bytes
    }

    pub fn run(
        mut self,
        stop: &EventFd,
        out: &Sender<DrainedBatch>,
        statistics: &SharedStatistics,
    ) -> Result<()> {
        watch(&self.epoll, stop, STOP)?;
        watch(&self.epoll_without_perf, stop, STOP)?;
        let (mut passed_on, mut kept_up) = (Monotonic::now(), Monotonic::now());
        loop {
            health::progress();
            let now = Monotonic::now();
            let tick = self.pace.tick(passed_on).saturating_sub(now.since(passed_on));
            let is_over = match self.pace.gathering_delay(now, self.buffer.len()) {
                Some(delay) => wait(&self.epoll_without_perf, delay.min(tick))?,
                None => wait(&self.epoll, tick)?,
            };
            if is_over {
                break;
            }
            let now = Monotonic::now();
            let dead = (now.since(kept_up) >= UPKEEP).then(|| self.scope.dead());
            self.read_rings();
            self.read_resident_memory(now);
            if self.is_flooded() {
                self.pass_on(Monotonic::now(), out, statistics)?;
                self.pace.hurry();
            } else if now.since(passed_on) >= self.pace.tick(passed_on)
                || self.merger.count() >= BATCH_EVENTS
            {
                self.pass_on(now.minus(REORDER_WINDOW), out, statistics)?;
                passed_on = now;
            }
            if (std::mem::take(&mut self.was_throttled) || dead.is_some())
                && let Some(frequency_hz) = self.clocks.new_frequency()
            {
                self.pass_on(Monotonic::now(), out, statistics)?;
                self.clocks.set_frequency(frequency_hz)?;
                self.decoder.period_ns = self.clocks.period_ns();
            }
            if let Some(dead) = dead {
                self.report_unfollowed_threads();
                self.scope.forget(dead);
                if self.clocks.notice_hotplug(|event| watch(&self.epoll, event, READABLE)) {
                    self.merger.push(Event { time: now, data: EventData::Gap });
                }
                kept_up = now;
            }
        }
        self.clocks.events.values().for_each(CpuEvent::disable);
        self.read_rings();
        self.waits.iter().try_for_each(Waits::end)?;
        self.read_rings();
        while self.is_flooded() {
            self.pass_on(Monotonic::now(), out, statistics)?;
            self.read_rings();
        }
        self.pass_on(Monotonic::now(), out, statistics)
    }

    fn read_resident_memory(&mut self, now: Monotonic) {
        let Some(resident) = &mut self.resident else { return };
        for reading in resident.read(now, || self.scope.present()) {
            self.counts.taken[Kind::Resident as usize] += 1;
            self.merger.push(reading);
        }
    }

    fn report_unfollowed_threads(&self) {
        if self.waits.as_ref().is_some_and(|waits| waits.open.take_overflow()) {
            let text = format!(
                "over {MAX_THREADS} threads are in scope, so the waits of some are not seen; narrow the scope"
            );
            health::report("threads", &text, Some(5 * UPKEEP));
        }
    }

    fn read_rings(&mut self) {
        self.read_perf_rings();
        while !self.is_flooded()
            && let Some(record) = self.outputs.records.next()
        {
            let Some(event) = self.decoder.decode(&record) else { continue };
            if let EventData::Sample(sample) = &event.data {
                self.scope.was_sampled(sample.pid);
                // A waker may be out of scope.
                if let Some(resident) =
                    self.resident.as_mut().filter(|_| !sample.payload.is_evidence())
                {
                    resident.was_sampled(sample.pid);
                }
            }
            self.merger.push(event);
        }
        if std::mem::take(&mut self.decoder.saw_new_program) {
            self.pace.saw_new_code(Monotonic::now());
        }
        self.outputs.log.flush();
    }

    fn read_perf_rings(&mut self) {
        self.buffer.clear();
        self.clocks.events.values_mut().for_each(|cpu| cpu.read(&mut self.buffer));
        self.scope.forget_outsiders();
        let layout = SampleLayout {
            sample_type: perf::BRANCH_SAMPLE_FIELDS.into(),
            ..SampleLayout::default()
        };
        // A child is in scope by its fork, which may be in another CPU's ring.
        let mut records = Vec::from_iter(sideband::split(&self.buffer));
        records.sort_by_key(sideband::Record::time);
        for record in records {
            if let Some(throttle) = record.throttle() {
                self.stopped_time.note(throttle, |pid| self.scope.admits(pid, None));
                self.was_throttled = true;
            }
            // Only then does this ring hold samples, and they are nearly all that it holds.
            if let Some(count) = record.lost_records().filter(|_| self.samples_branches) {
                self.counts.lose(RING_FULL, count);
            }
            if let Some((time, sample)) =
                record.sample(&layout).filter(|(_, sample)| self.scope.admits(sample.pid, None))
            {
                self.counts.taken[Kind::Cpu as usize] += 1;
                self.merger.push(Event { time, data: EventData::Sample(sample.into()) });
            }
            let Some(event) =
                record.decode(&self.binaries, &mut |pid, parent| self.scope.admits(pid, parent))
            else {
                continue;
            };
            if let (EventData::Exec { pid, .. }, Some(started)) = (&event.data, &mut self.started) {
                started.extend(
                    std::fs::read_link(format!("/proc/{pid}/cwd"))
                        .map(|directory| (pid.0, directory)),
                );
            }
            // The file may have taken another's place. Until that is known, stack copies are safe
            // and the kernel's own walks are not.
            if let EventData::Map { pid, region } = &event.data
                && region.has_file()
                && let Some(publisher) = &self.publisher
                && lock(publisher).suspend(*pid, region.addresses())
            {
                self.pace.saw_new_code(event.time);
            }
            if let (EventData::Map { pid, .. } | EventData::Fork { pid, .. }, Some(listener)) =
                (&event.data, &self.new_code)
                && !matches!(&event.data, EventData::Map { region, .. } if !region.has_file())
            {
                let _ = listener.send(*pid);
            }
            self.pace.notice(&event);
            self.merger.push(event);
        }
        self.binaries.open_new_files();
        let misses = self.binaries.misses();
        if std::mem::replace(&mut self.misses, misses) != misses {
            self.pace.saw_new_code(Monotonic::now());
        }
    }

    fn pass_on(
        &mut self,
        watermark: Monotonic,
        out: &Sender<DrainedBatch>,
        statistics: &SharedStatistics,
    ) -> Result<()> {
        let range = self.watermark..watermark.max(self.watermark);
        self.watermark = range.end;
        let mut events = self.merger.release(range.end);
        self.pace.passed_on(&events);

        let period_ns = self.clocks.period_ns();
        let [repeated, missed] = self.stopped_time.make_up(&mut events, range.end, period_ns);
        self.counts.taken[Kind::Cpu as usize] += repeated;
        self.counts.lose(THROTTLED, missed);
        let mut lost = self.counts.update(&self.outputs.counters)?;
        statistics.update(|statistics| {
            statistics.drained_at = range.end;
            (statistics.taken, statistics.frequency_hz) =
                (self.counts.taken, self.clocks.frequency_hz);
            statistics
                .started
                .extend(self.started.iter_mut().flat_map(|started| started.drain(..)));
        });
        if out.is_empty() {
            self.decoder.forget_chunks();
        }
        if out.is_filling() {
            events.iter_mut().for_each(Event::drop_stack_copy);
        }
        if out.is_full() {
            events.retain(|event| {
                let EventData::Sample(sample) = &event.data else { return true };
                add_loss(
                    &mut lost,
                    &sample.payload.kind().loss_key(QUEUE_FULL),
                    sample.payload.count(),
                );
                false
            });
        }
        if out.is_overfull() && !events.is_empty() {
            events = vec![Event { time: range.start, data: EventData::Gap }];
        }
        let bytes = events.iter().map(Event::bytes).sum();
        out.send(DrainedBatch { events, range, period_ns, lost }, bytes)
    }
}

/// On edges: the sample ring is readable nearly always, and says by itself when to wake.
fn watch(epoll: &Epoll, fd: impl AsFd, meaning: u64) -> Result<()> {
    Ok(epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, meaning))?)
}

/// Returns whether to stop.
fn wait(epoll: &Epoll, at_most: Duration) -> Result<bool> {
    let mut ready = [EpollEvent::empty(); 64];
    let count = match epoll.wait(&mut ready, EpollTimeout::from(at_most.as_millis() as u16 + 1)) {
        Err(Errno::EINTR) => 0,
        count => count?,
    };
    Ok(ready[..count].iter().any(|event| event.data() == STOP))
}
