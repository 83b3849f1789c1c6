//! Keeps an entry for each thread that is followed on and off the CPU.
//!
//! A thread goes by the address of its task, which unlike its id survives exec. Its entry ends when it exits.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::helpers::generated::bpf_map_lookup_percpu_elem;
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::macros::{btf_tracepoint, map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use bytemuck::Zeroable;
use profiler_common::thread::{Thread, Timing, slot_of};

use super::switch_clock::SwitchClock;
use crate::maps::{SIZED_AT_LOAD, control, setting};
use crate::task::Task;

#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

/// The flag starts the entries on a page, so that none lies across two cache lines.
#[map]
static TIMINGS: Array<Timing> = Array::with_max_entries(SIZED_AT_LOAD, BPF_F_MMAPABLE);

/// A new entry is copied from here, because it would take half of a program's stack.
#[map]
static NEW_THREAD: Array<Thread> = Array::with_max_entries(1, 0);

#[map]
static RUNNING: PerCpuArray<Running> = PerCpuArray::with_max_entries(1, 0);

/// The thread that a CPU runs, if it is followed. The next thread to resume there notes that it has left.
#[repr(C)]
pub struct Running {
    /// Zero for none.
    pub task: u64,
    /// [`Timing::switches`].
    pub switches: u32,
    pub clock: SwitchClock,
}

#[inline(always)]
pub fn clock() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// The kernel's count of its ticks.
#[inline(always)]
pub fn tick() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_jiffies64() as u32 }
}

#[inline(always)]
pub fn running() -> Option<&'static mut Running> {
    // SAFETY: the entry is this CPU's.
    RUNNING.get_ptr_mut(0).map(|running| unsafe { &mut *running })
}

#[inline(always)]
pub fn running_on(cpu: u32) -> Option<&'static mut Running> {
    let (map, key) = ((&raw const RUNNING).cast_mut(), 0u32);
    // SAFETY: `PerCpuArray` wraps its map definition, and the result is null or an entry.
    unsafe {
        bpf_map_lookup_percpu_elem(map.cast(), (&raw const key).cast(), cpu)
            .cast::<Running>()
            .as_mut()
    }
}

#[inline(always)]
pub fn runs_followed() -> bool {
    running().is_some_and(|running| running.task != 0)
}

#[inline(always)]
fn slot(address: u64) -> Option<&'static mut Timing> {
    // SAFETY: as for `known`.
    TIMINGS.get_ptr_mut(slot_of(address)).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
pub fn known(address: u64) -> Option<&'static mut Thread> {
    // SAFETY: only the CPU that runs, switches or wakes a thread writes its entry.
    THREADS.get_ptr_mut(address).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn timing(address: u64) -> Option<&'static mut Timing> {
    let slot = slot(address)?;
    if slot.owner == address {
        return Some(slot);
    }
    if slot.is_shared == 0 { None } else { Some(&mut known(address)?.timing) }
}

/// For a thread that [`timing`] does not find. It keeps an entry that the agent has copied from earlier programs.
#[inline(always)]
pub fn follow(task: Task) -> Option<&'static mut Timing> {
    // An entry made after `on_exit` would pass to the next task at this address.
    if task.is_exiting() {
        return None;
    }
    let address = task.address();
    let is_new = THREADS.insert(address, NEW_THREAD.get(0)?, BPF_NOEXIST.into()).is_ok();
    let Some(thread) = known(address) else {
        control()?.missed_a_thread = 1;
        return None;
    };
    // If two CPUs claim one slot at once, the loser finds another owner there next time, and comes here again.
    let slot = slot(address)?;
    if slot.owner != 0 || !is_new {
        slot.is_shared = 1;
        return Some(&mut thread.timing);
    }
    *slot = Timing { owner: address, is_shared: slot.is_shared, ..Timing::zeroed() };
    Some(slot)
}

/// Notes that the thread is on a CPU from `now` on.
#[inline(always)]
pub fn begin_run(timing: &mut Timing, task: Task, now: u64) {
    (timing.left_at, timing.resumed_at) = (0, now);
    (timing.switches, timing.voluntary_switches) = (task.switches() as u32, task.sleeps() as u16);
    (timing.runtime_ns, timing.run_delay_ns) = (task.runtime(), task.run_delay());
}

/// Returns the current thread's timing, and follows it from now on if it had none.
#[inline(always)]
pub fn follow_running() -> Option<&'static mut Timing> {
    let (task, address) = (Task::current(), Task::current_address());
    timing(address).or_else(|| {
        let timing = follow(task)?;
        begin_run(timing, task, clock());
        let running = running()?;
        (running.task, running.switches) = (address, timing.switches);
        Some(timing)
    })
}

/// Adds up the waits of the threads in timed calls. It is attached only if waits are not recorded.
#[btf_tracepoint(function = "sched_switch")]
pub fn on_switch(context: BtfTracePointContext) -> u32 {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    if !previous.is_idle()
        && let Some(timing) = timing(previous.address())
    {
        timing.left_at = clock();
    }
    if !next.is_idle()
        && let Some(timing) = timing(next.address()).filter(|timing| timing.left_at != 0)
    {
        timing.off_cpu_ns += clock().saturating_sub(core::mem::take(&mut timing.left_at));
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(_: RawTracePointContext) -> u32 {
    let (task, address) = (Task::current(), Task::current_address());
    if setting!(waits.threshold_ns) != 0
        && let Some(timing) = timing(address)
        && timing.switches != task.switches() as u32
    {
        super::waits::count_skipped(timing, task, clock());
    }
    if let Some(slot) = slot(address).filter(|slot| slot.owner == address) {
        slot.owner = 0;
    }
    let _ = THREADS.remove(address);
    0
}
