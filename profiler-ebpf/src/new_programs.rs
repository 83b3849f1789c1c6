//! Wakes the agent when a program starts whose file it may not have open.
//!
//! The agent lets the records of mappings gather while only known files are run. A new file cannot
//! wait, because it may be deleted, or out of reach in a container, as soon as its process ends.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::record::tag;

use crate::maps::{RECORDS, SPREAD, setting};
use crate::scope;
use crate::task::copied;

const SLOT_BITS: u32 = 8;
/// The agent keeps a file open for longer than this, so within it an inode's address is not reused.
const KNOWN_FOR_NS: u64 = 2_000_000_000;

/// The address of an inode, and when it was last run. A collision costs one needless wake-up.
#[map]
static RECENT_PROGRAMS: Array<[u64; 2]> = Array::with_max_entries(1 << SLOT_BITS, 0);

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn on_exec(context: RawTracePointContext) -> u32 {
    let file: u64 = copied(context.arg(2), setting!(offsets.binprm_file));
    let inode: u64 = copied(file, setting!(offsets.file_inode));
    if scope::current().is_some()
        && let Some(slot) =
            RECENT_PROGRAMS.get_ptr_mut((inode.wrapping_mul(SPREAD) >> (64 - SLOT_BITS)) as u32)
    {
        // SAFETY: the entry lives as long as the map, and the helper has no preconditions.
        let (slot, now) = unsafe { (&mut *slot, bpf_ktime_get_ns()) };
        let [last_inode, last_run] = core::mem::replace(slot, [inode, now]);
        if last_inode != inode || now.saturating_sub(last_run) > KNOWN_FOR_NS {
            let _ = RECORDS.output::<u64>(u64::from(tag::NEW_PROGRAM), BPF_RB_FORCE_WAKEUP.into());
        }
    }
    0
}
