//! Reports each process that the OOM killer has ended.
//!
//! The killer's own tracepoint runs in another task, and its arguments differ between kernels. So this
//! looks at the victim as its last thread exits.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::tag;

use crate::scope;
use crate::task::{Ids, Task};
use crate::walk::Scratch;

/// By the victim's start time. Two of its threads can each find that no other is left.
#[map]
static OOM_VICTIMS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(64, 0);

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_last_exit(_: RawTracePointContext) -> u32 {
    let task = Task::current();
    if task.ends_an_oom_victim()
        && let Some(Ids { pid, .. }) = scope::current()
        && OOM_VICTIMS.insert(task.typed_leader().created_at(), 1, BPF_NOEXIST.into()).is_ok()
        && let Some(scratch) = Scratch::begin(tag::OOM_KILL, task, Ids { pid, tid: pid })
    {
        scratch.record.header.comm = task.typed_leader().comm();
        scratch.record.header.set_payload(task.peak_pages());
        scratch.send();
    }
    0
}
