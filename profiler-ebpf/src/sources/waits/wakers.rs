//! Sends the stack of whatever ends an unusual wait.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::record::{MAX_KERNEL_FRAMES, WakeUp, tag};
use profiler_common::sites::flag;
use profiler_common::thread::Timing;

use super::{allowance, long, polls, recording_start};
use crate::maps::setting;
use crate::sources::threads::{self, clock, tick};
use crate::task::{Ids, Task};
use crate::walk::Scratch;
use crate::{arch, scope};

/// `sched_waking` runs in the waker, which `sched_wakeup` may not.
#[btf_tracepoint(function = "sched_waking")]
pub fn on_waking(context: BtfTracePointContext) -> u32 {
    let sleeper = Task(context.arg(0));
    if let Some(timing) = threads::timing(sleeper.address())
        && tick().wrapping_sub(timing.watch_from_tick) as i32 >= 0
        && timing.left_at != 0
        && (!polls::is_due(timing) || arch::is_in_system_call(context.as_ptr()))
        && is_unusual(context.as_ptr(), sleeper, timing)
    {
        send(context.as_ptr(), sleeper);
    }
    0
}

#[inline(never)]
fn is_unusual(context: *mut c_void, sleeper: Task, timing: &mut Timing) -> bool {
    polls::end(timing, sleeper.address());
    let Some(thread) = threads::known(sleeper.address()) else { return false };
    let (now, call) = (clock(), arch::system_call(sleeper));
    let site = long::site_of(sleeper, &call);
    let mut from = timing.left_at;
    if arch::is_in_system_call(context) {
        thread.woken_at = now;
        from = long::start_with_retries(timing, &thread.retry, site, sleeper, from);
    }
    let length_ns = now.saturating_sub(from);
    // A wait for a child is never a stall, and a build has one for each job.
    2 * length_ns >= setting!(waits.stall_ns)
        && !call.waits_for_a_child
        && !thread.sites.judge(site, length_ns, now).has(flag::ROUTINE)
}

/// The futex for which the current thread has itself just waited long. The agent may never see that
/// wait, if it was routine, was lost or timed out, and would then take the thread for the holder.
#[inline(always)]
fn awaited_futex() -> Option<u64> {
    let address = Task::current_address();
    let (timing, retry) = (threads::timing(address)?, &threads::known(address)?.retry);
    let has_just_waited = timing.is_retrying != 0
        || Task::current().runtime().wrapping_sub(retry.runtime_ns) < long::RETRY_RUN_NS;
    (has_just_waited && 2 * clock().saturating_sub(retry.from) >= setting!(waits.stall_ns))
        .then_some(retry.futex)
}

#[inline(always)]
fn send(context: *mut c_void, sleeper: Task) -> Option<()> {
    let sleeper = sleeper.ids();
    recording_start()?;
    // The agent then says that the waker is unknown.
    allowance::admits(sleeper.pid, allowance::WAKE_UPS, clock()).then_some(())?;
    let (waker, waker_futex) = (Task::current_ids(), awaited_futex().unwrap_or(0));
    let is_in_scope = scope::contains(waker.pid);
    let ids = if is_in_scope { waker } else { Ids { pid: 0, tid: 0 } };
    let scratch = Scratch::begin(tag::WAKE_UP, Task::current(), ids)?;
    scratch.record.header.set_payload(WakeUp {
        waker_futex,
        padding: 0,
        sleeper_tid: sleeper.tid,
        waker_pid: waker.pid,
        waker_tid: waker.tid,
    });
    // In an interrupt the current thread is a bystander. The kernel stack tells the agent which it is.
    scratch.take_kernel_stack(context, MAX_KERNEL_FRAMES);
    if ids.pid == 0 {
        scratch.record.header.cgroup_id = 0;
    } else {
        scratch.take_user_stack::<1>();
    }
    scratch.send();
    Some(())
}
