//! One perf event per CPU. It runs the sampler, and its ring carries the kernel's records of mmap,
//! exec, fork and exit.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::param::page_size;

/// Room for some 2,000 records, and within what any user may lock.
const RING_BYTES: usize = 256 << 10;

/// With these, other records still end with their ids and their time.
pub const BRANCH_SAMPLE_FIELDS: u32 = abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_PERIOD
    | abi::PERF_SAMPLE_CALLCHAIN
    | abi::PERF_SAMPLE_BRANCH_STACK;

pub struct CpuEvent {
    file: File,
    ring: MmapRaw,
    /// For how long the event had been enabled when it was last read.
    enabled_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Sampler<'a> {
    pub program: BorrowedFd<'a>,
    /// The CPU time between its runs.
    pub period_ns: u64,
    /// Whether it also runs on an idle CPU, where it may meet an interrupt.
    pub runs_when_idle: bool,
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error)
}

/// Whether this process may open per-CPU events.
pub fn probe() -> io::Result<()> {
    open(&mut attributes(None), None, online_cpus()?.first().copied()).map(drop)
}

fn attributes(period_ns: Option<u64>) -> perf_event_attr {
    let clock =
        if period_ns.is_some() { abi::PERF_COUNT_SW_CPU_CLOCK } else { abi::PERF_COUNT_SW_DUMMY };
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: abi::PERF_TYPE_SOFTWARE,
        config: clock.into(),
        // So each record ends with the current pid and thread id, and then its time.
        sample_type: (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into(),
        read_format: abi::PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = period_ns.unwrap_or(0);
    // Any record wakes the agent, which must open a mapped file while it can still be reached.
    attributes.__bindgen_anon_2.wakeup_watermark = 1;
    attributes.set_watermark(1);
    attributes.set_disabled(1);
    attributes.set_exclude_idle(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_ksymbol(1);
    attributes
}

/// `None` stands for any process, or any CPU.
pub(super) fn open(
    attributes: &mut perf_event_attr,
    pid: Option<u32>,
    cpu: Option<u32>,
) -> io::Result<File> {
    let [pid, cpu] = [pid, cpu].map(|id| id.map_or(-1, |id| id as i32));
    // SAFETY: `attributes` is initialised and states its own size.
    let fd = checked(unsafe {
        perf_event_open(attributes, pid, cpu, -1, abi::PERF_FLAG_FD_CLOEXEC.into())
    })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl CpuEvent {
    pub fn open(cpu: u32, sampler: Option<Sampler>) -> io::Result<Self> {
        let mut attributes = attributes(sampler.map(|sampler| sampler.period_ns));
        attributes.set_exclude_idle(sampler.is_none_or(|sampler| !sampler.runs_when_idle).into());
        Self::start(open(&mut attributes, None, Some(cpu))?, sampler)
    }

    /// It runs no program, and writes samples of [`BRANCH_SAMPLE_FIELDS`] to its ring.
    pub fn open_for_branches(cpu: u32, frequency_hz: u32) -> io::Result<Self> {
        let mut attributes = attributes(Some(frequency_hz.into()));
        (attributes.type_, attributes.config) =
            (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES.into());
        attributes.sample_type = BRANCH_SAMPLE_FIELDS.into();
        attributes.branch_sample_type =
            (abi::PERF_SAMPLE_BRANCH_ANY_CALL | abi::PERF_SAMPLE_BRANCH_ANY_RETURN).into();
        attributes.set_freq(1);
        // Some CPUs refuse it, and cycles are not counted in idle anyway.
        attributes.set_exclude_idle(0);
        Self::start(open(&mut attributes, None, Some(cpu))?, None)
    }

    fn start(file: File, sampler: Option<Sampler>) -> io::Result<Self> {
        let ring = MmapOptions::new().len(page_size() + RING_BYTES).map_raw(&file)?;
        if let Some(Sampler { program, .. }) = sampler {
            // SAFETY: both descriptors are open.
            checked(unsafe { ioctls::SET_BPF(file.as_raw_fd(), program.as_raw_fd() as u32) })?;
        }
        // SAFETY: the descriptor is an open perf event.
        checked(unsafe { ioctls::ENABLE(file.as_raw_fd(), 0) })?;
        Ok(Self { file, ring, enabled_ns: 0 })
    }

    /// Returns whether the event has run since the last call.
    pub fn has_run(&mut self) -> bool {
        let mut count_and_time = [0u64; 2];
        let read =
            io::Read::read_exact(&mut self.file, bytemuck::bytes_of_mut(&mut count_and_time));
        read.is_ok()
            && std::mem::replace(&mut self.enabled_ns, count_and_time[1]) != count_and_time[1]
    }

    pub fn set_period(&self, period_ns: u64) -> io::Result<()> {
        // SAFETY: the descriptor is an open perf event, and the request reads a `u64` at this address.
        checked(unsafe { ioctls::PERIOD(self.file.as_raw_fd(), &raw const period_ns as u64) })
            .map(drop)
    }

    pub fn disable(&self) {
        // SAFETY: the descriptor is an open perf event.
        unsafe { ioctls::DISABLE(self.file.as_raw_fd(), 0) };
    }

    /// Appends the records that are waiting. They are always whole.
    pub fn read(&mut self, into: &mut Vec<u8>) {
        let control = self.ring.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the first page of the mapping is the control page. The kernel and this process
        // both access these two aligned fields atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            let start = position as usize % RING_BYTES;
            let length = ((end - position) as usize).min(RING_BYTES - start);
            // SAFETY: the range is inside the data pages, and the kernel leaves the bytes between
            // tail and head alone.
            into.extend(unsafe {
                std::slice::from_raw_parts(self.ring.as_ptr().add(page_size() + start), length)
            });
            position += length as u64;
        }
        tail.store(end, Ordering::Release);
    }
}

impl AsFd for CpuEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
