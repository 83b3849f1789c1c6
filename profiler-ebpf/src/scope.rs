//! Which processes are observed.

use aya_ebpf::helpers::bpf_get_current_ancestor_cgroup_id;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::{debug, warn};
use profiler_common::settings::{CgroupFilter, MAX_CGROUPS};

use crate::maps::{TARGETS, setting};
use crate::task::{Ids, Task};

/// The current thread, if it is in scope. The idle task never is.
#[inline(always)]
pub fn current() -> Option<Ids> {
    let ids = Task::current_ids();
    contains(ids.pid).then_some(ids)
}

/// Checks the scope for the current thread's pid.
#[inline(always)]
pub fn contains(pid: u32) -> bool {
    (pid != 0 && setting!(cgroup_count) != 0 && in_a_cgroup()) || has_pid(pid)
}

/// Checks any pid, and so cannot take cgroups into account.
#[inline(always)]
pub fn has_pid(pid: u32) -> bool {
    pid != 0 && (setting!(everything) != 0 || TARGETS.get_ptr(pid).is_some())
}

#[inline(always)]
pub fn is_in(cgroup: CgroupFilter) -> bool {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_ancestor_cgroup_id(cgroup.depth as i32) == cgroup.id }
}

#[inline(never)]
fn in_a_cgroup() -> bool {
    (0..MAX_CGROUPS)
        .take_while(|index| (*index as u32) < setting!(cgroup_count))
        .any(|index| is_in(setting!(cgroups[index])))
}

/// On `sched_process_fork`, before the child first runs.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn on_fork(context: RawTracePointContext) -> u32 {
    let child = Task(context.arg(1));
    if child.leader() != child {
        return 0;
    }
    let (parent, pid) = (Task::current_ids().pid, child.tid());
    if setting!(children) == 0 || TARGETS.get_ptr(parent).is_none() {
        // The pid may have been a target's. Its new owner is not one.
        let _ = TARGETS.remove(pid);
    } else if TARGETS.insert(pid, 1, 0).is_ok() {
        debug!(&context, "following process {}, a child of {}", pid, parent);
    } else {
        warn!(&context, "process {} is not profiled: too many descendants are alive", pid);
    }
    0
}
