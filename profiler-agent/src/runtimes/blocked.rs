//! Reads a runtime's frames from a thread that is not running, whose memory BPF cannot reach.

use profiler_common::record::UnfinishedWait;
use profiler_common::runtimes::{Attachment, RuntimeFrame};
use profiler_common::unwind::Memory;

use super::RUNTIMES;
use crate::blocking;
use crate::ids::{Pid, Tid};
use crate::processes::host;
use crate::sys::memory;

pub struct ProcessMemory(Tid);

impl Memory for ProcessMemory {
    fn read(&mut self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        memory::read_process(self.0, address, &mut word).then(|| u64::from_ne_bytes(word))
    }
}

/// Returns the frames, leaf first, and whether there are more. A thread that has run since the wait was
/// seen gives none, because they would belong to another native stack.
pub fn frames_of_blocked_thread(
    pid: Pid,
    tid: Tid,
    wait: UnfinishedWait,
    attachment: Attachment,
) -> Option<(Vec<RuntimeFrame>, bool)> {
    blocking::inspect(pid, move || {
        let frames = RUNTIMES.iter().find_map(|runtime| {
            runtime.read_frames(&attachment, wait.thread_pointer, &mut ProcessMemory(tid))
        });
        frames.filter(|_| host::switches_while_blocked(tid) == Some(wait.switches as u32))
    })
}
