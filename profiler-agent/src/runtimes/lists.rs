//! Reads an interpreter's frames from a thread that is not running, whose memory BPF cannot reach.

use std::sync::Arc;

use profiler_common::record::UnfinishedWait;
use profiler_common::runtimes::{FrameList, MAX_RUNTIME_FRAMES, RuntimeFrame};

use super::interface::Reader;
use super::memory::{self, ALLOWANCE, TargetMemory};
use crate::ids::{Pid, Tid};
use crate::processes::host;

/// Returns the frames, leaf first, and whether there are more. A thread that has run since the wait was
/// seen gives none, because they would belong to another native stack.
pub fn frames_of_blocked_thread(
    (pid, tid): (Pid, Tid),
    wait: UnfinishedWait,
    reader: Arc<dyn Reader>,
) -> Option<(Vec<RuntimeFrame>, bool)> {
    memory::inspect((pid, tid), &mut { ALLOWANCE }, move |memory| {
        let frames = reader.read_frames(wait.thread_pointer, memory);
        frames.filter(|_| host::switches_while_blocked(tid) == Some(wait.switches as u32))
    })?
}

/// [`Reader::read_frames`], for a runtime with a plain list.
pub(super) fn read(
    list: &impl FrameList,
    thread_pointer: u64,
    memory: &TargetMemory,
) -> (Vec<RuntimeFrame>, bool) {
    let mut cursor = list.first(thread_pointer, memory);
    let all = std::iter::from_fn(|| (cursor.frame != 0).then(|| list.next(&mut cursor, memory)));
    let frames = all.take(2 * MAX_RUNTIME_FRAMES).flatten().collect();
    (frames, cursor.frame != 0)
}
