//! The waits that are under way when a recording starts or ends.

use profiler_common::record::{UnfinishedWait, tag};

use super::{begin_wait, is_in_the_same_wait, recording_start};
use crate::maps::setting;
use crate::scope;
use crate::sources::threads::{self, clock};
use crate::task::Task;
use crate::walk::Scratch;

/// `context` is a `struct bpf_iter__task`, whose second member is the task.
#[inline(always)]
fn task_of(context: *const [u64; 2]) -> Option<Task> {
    // SAFETY: the kernel passes that structure to an iterator over tasks.
    Some(Task(unsafe { (*context)[1] })).filter(|task| task.0 != 0)
}

/// Runs over all tasks when a recording starts, and follows those that have not been seen yet.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn begin_waits(context: *const [u64; 2]) -> u32 {
    task_of(context).and_then(begin);
    0
}

#[inline(always)]
fn begin(task: Task) -> Option<()> {
    let (address, is_in_scope) = (task.address(), scope::has_pid(task.ids().pid));
    if threads::known(address).is_some() {
        // This makes an entry that the agent has copied one that can be found.
        threads::timing(address).or_else(|| threads::follow(task));
        return None;
    }
    let timing = is_in_scope.then(|| threads::follow(task))??;
    threads::begin_run(timing, task, clock());
    if task.is_on_cpu() {
        let running = threads::running_on(task.cpu()).filter(|running| running.task == 0)?;
        (running.task, running.switches) = (address, timing.switches);
    } else {
        // These become what they were when it last ran.
        timing.switches = timing.switches.wrapping_sub(1);
        timing.voluntary_switches =
            timing.voluntary_switches.wrapping_sub((!task.is_runnable()).into());
        begin_wait(timing, clock());
    }
    Some(())
}

/// Runs over all tasks when a recording ends, and sends the waits that are not over.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn end_waits(context: *const [u64; 2]) -> u32 {
    task_of(context).filter(|task| !task.is_on_cpu()).and_then(send);
    0
}

#[inline(always)]
fn send(task: Task) -> Option<()> {
    let timing =
        threads::timing(task.address()).filter(|timing| is_in_the_same_wait(timing, task))?;
    let now = clock();
    let duration_ns = now.checked_sub(timing.left_at.max(recording_start()?))?;
    if duration_ns < setting!(waits.threshold_ns) {
        return None;
    }
    // Should it wake before the recording is over, this part is not sent again.
    timing.left_at = now;
    let scratch = Scratch::begin(tag::UNFINISHED_WAIT, task, task.ids())?;
    scratch.record.header.time_ns = now;
    scratch.record.header.set_payload(UnfinishedWait {
        duration_ns,
        runnable_ns: if task.is_runnable() { duration_ns } else { 0 },
        thread_pointer: task.thread_pointer(),
        switches: task.switches(),
    });
    scratch.take_stacks_of(task);
    scratch.send();
    Some(())
}
