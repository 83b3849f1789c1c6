//! Counts the long waits of which one end went unseen, because the kernel skipped a probe.

use profiler_common::record::tag;
use profiler_common::thread::Thread;

use crate::maps::{control, count, setting};
use crate::scope;
use crate::task::Task;

/// `task` is the current thread. The time since it was last seen, less its CPU time, was a wait.
#[inline(always)]
pub fn count_since(thread: &Thread, task: Task, now: u64) {
    let ran = task.runtime().wrapping_sub(thread.runtime_ns);
    let waited = now.saturating_sub(thread.seen_at).saturating_sub(ran);
    if thread.seen_at != 0
        && waited >= setting!(waits.threshold_ns)
        && control().is_some_and(|control| control.waits_from != 0)
        && scope::current().is_some()
    {
        count(tag::WAIT, |counters| {
            counters.taken += 1;
            counters.skipped_probe += 1;
        });
    }
}
