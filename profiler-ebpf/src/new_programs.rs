//! Wakes the agent when a program starts whose file it may not have open.
//!
//! The agent lets the records of mappings gather while only known files are run. A new file cannot
//! wait, because it may be deleted, or out of reach in a container, as soon as its process ends.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::tag;

use crate::maps::{RECORDS, setting};
use crate::scope;
use crate::task::copied;

/// The agent keeps a file open for longer than this, so within it an inode's address is not reused.
const KNOWN_FOR_NS: u64 = 2_000_000_000;

/// When each was last run, by the address of its inode. One that is pushed out costs a needless wake-up.
#[map]
static RECENT_PROGRAMS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(512, 0);

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn on_exec(context: RawTracePointContext) -> u32 {
    if scope::current().is_none() {
        return 0;
    }
    let file: u64 = copied(context.arg(2), setting!(offsets.binprm_file));
    let inode: u64 = copied(file, setting!(offsets.file_inode));
    // SAFETY: the helper has no preconditions.
    let now = unsafe { bpf_ktime_get_ns() };
    let is_known = match RECENT_PROGRAMS.get_ptr_mut(inode) {
        // SAFETY: the kernel keeps an entry's memory valid while a program runs.
        Some(last_run) => now.saturating_sub(unsafe { last_run.replace(now) }) <= KNOWN_FOR_NS,
        None => {
            let _ = RECENT_PROGRAMS.insert(inode, now, 0);
            false
        }
    };
    if !is_known {
        let _ = RECORDS.output::<u64>(u64::from(tag::NEW_PROGRAM), BPF_RB_FORCE_WAKEUP.into());
    }
    0
}
