//! Chooses allocations, and matches frees with them.
//!
//! Only a thread's outermost call counts, so `new`, the `malloc` in it and the `mmap` in that are one
//! allocation. A chosen block stays in [`LIVE_BLOCKS`] until it is freed. A mapping can be unmapped in
//! parts, so the agent keeps those, and is told of each `munmap`.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_get_prandom_u32};
use aya_ebpf::macros::{kprobe, map};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::ProbeContext;
use profiler_common::allocations::{LiveBlock, is_chosen, probe};
use profiler_common::arch::RETURN_ADDRESS_BYTES;
use profiler_common::record::{Allocation, tag};

use crate::arch;
use crate::block_reader::user_word;
use crate::maps::{SIZED_AT_LOAD, control, count, opaque, setting};
use crate::task::Task;
use crate::walk::Scratch;

const MAP_FAILED: u64 = u64::MAX;
const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_STACK: u64 = 0x2_0000;
const PROT_NONE: u32 = 0;
/// An allocator's own frames take less of the stack than this.
const MAX_NESTING_BYTES: u64 = 16 << 10;

#[repr(C)]
#[derive(Clone, Copy)]
struct OpenCall {
    /// At the entry. Zero while the thread is in no call.
    sp: u64,
    return_address: u64,
    /// The address of the probe that opened it, and that probe's kind.
    entry: u64,
    probe: u64,
    bytes: u64,
    first_argument: u64,
    /// If `realloc` was given a chosen block, that block's value in [`LIVE_BLOCKS`]. Otherwise 0.
    resized_at: u64,
}

/// By the address of the thread's task.
#[map]
static ALLOCATOR_CALLS: LruHashMap<u64, OpenCall> = LruHashMap::with_max_entries(SIZED_AT_LOAD, 0);

#[map]
static LIVE_BLOCKS: HashMap<LiveBlock, u64> =
    HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

#[kprobe]
pub fn in_allocator(context: ProbeContext) -> u32 {
    if control().is_some_and(|control| opaque(&control.follows_allocations) != 0)
        && let Some(image) = Task::current().image()
    {
        let space = image.address_space();
        // SAFETY: `context` is the program's own.
        match unsafe { bpf_get_attach_cookie(context.as_ptr()) } {
            probe::FREE => _ = forget(LiveBlock { space, address: arch::arguments(&context)[0] }),
            probe @ probe::RETURN.. => {
                let result = if probe == probe::RETURN {
                    arch::result(&context)
                } else {
                    arch::arguments(&context)[0]
                };
                leave(&context, space, result)
            }
            probe => enter(&context, space, probe),
        }
    }
    0
}

/// Returns the time at which the block was chosen, or 0. Looking takes no lock, and removing does.
#[inline(always)]
fn forget(block: LiveBlock) -> u64 {
    // SAFETY: the kernel keeps an entry's memory valid while a program runs.
    let Some(&chosen_at) = (unsafe { LIVE_BLOCKS.get(block) }) else { return 0 };
    let _ = LIVE_BLOCKS.remove(block);
    chosen_at
}

#[inline(always)]
fn remember(block: LiveBlock, chosen_at: u64) {
    if LIVE_BLOCKS.insert(block, chosen_at, 0).is_err() {
        count(tag::UNMAP, |counters| counters.table_full += 1);
    }
}

#[inline(always)]
fn open_call() -> Option<&'static mut OpenCall> {
    // SAFETY: no other thread uses this key.
    ALLOCATOR_CALLS.get_ptr_mut(Task::current_address()).map(|call| unsafe { &mut *call })
}

impl OpenCall {
    /// A tail call keeps the stack pointer. So does the next call from one place after a return that
    /// was not seen, but that enters the same function.
    #[inline(always)]
    fn encloses(&self, inner: &Self) -> bool {
        if self.sp == inner.sp {
            return self.entry != inner.entry && self.return_address == inner.return_address;
        }
        self.sp.wrapping_sub(inner.sp) < MAX_NESTING_BYTES
            && arch::may_be_open(self.sp, self.return_address)
    }
}

/// Reservations and stacks are mostly never touched, and a fixed mapping replaces memory that was there.
#[inline(always)]
fn is_new_memory(protection: u64, flags: u64) -> bool {
    protection as u32 != PROT_NONE
        && flags & (MAP_ANONYMOUS | MAP_FIXED | MAP_STACK) == MAP_ANONYMOUS
}

#[inline(always)]
fn enter(context: &ProbeContext, space: u64, probe: u64) {
    let ([first, second, third, fourth], sp) =
        (arch::arguments(context), arch::stack_pointer(context));
    let mut call = OpenCall {
        sp,
        return_address: arch::return_address(context, sp),
        entry: arch::instruction_pointer(context),
        probe,
        bytes: match probe {
            probe::MALLOC => first,
            probe::CALLOC => first.wrapping_mul(second),
            probe::POSIX_MEMALIGN | probe::MREMAP => third,
            probe::REALLOCARRAY => second.wrapping_mul(third),
            probe::MMAP if !is_new_memory(third, fourth) => 0,
            _ => second,
        },
        first_argument: first,
        resized_at: 0,
    };
    let open = open_call();
    if let Some(open) = open.as_deref().filter(|open| open.sp != 0) {
        if open.encloses(&call) {
            return;
        }
        count(tag::ALLOCATION, |counters| counters.unreturned += 1);
    }
    // Memory is given up before the call, since another thread may have it before the return.
    let block = LiveBlock { space, address: first };
    match probe {
        probe::REALLOC | probe::REALLOCARRAY => call.resized_at = forget(block),
        probe::MUNMAP | probe::MREMAP => send_unmap(Allocation { block, bytes: second, probe }),
        _ => {}
    }
    if probe == probe::MUNMAP {
        call.sp = 0;
    }
    match open {
        Some(open) => *open = call,
        None => _ = ALLOCATOR_CALLS.insert(Task::current_address(), call, 0),
    }
}

#[inline(always)]
fn send_unmap(range: Allocation) {
    if let Some(scratch) = Scratch::begin(tag::UNMAP, Task::current(), Task::current_ids()) {
        scratch.record.header.set_payload(range);
        scratch.send();
    }
}

#[inline(always)]
fn leave(context: &ProbeContext, space: u64, result: u64) {
    let sp = arch::stack_pointer(context);
    let Some(open) = open_call().filter(|open| open.sp == sp) else { return };
    if open.return_address != arch::return_address(context, sp) {
        return;
    }
    open.sp = 0;
    let address = match result {
        error if open.probe == probe::POSIX_MEMALIGN && error as u32 != 0 => 0,
        _ if open.probe == probe::POSIX_MEMALIGN => user_word(open.first_argument),
        MAP_FAILED => 0,
        address => address,
    };
    if address == 0 {
        // A `realloc` that fails leaves the block as it was, and one to a size of 0 frees it.
        if open.resized_at != 0 && open.bytes != 0 {
            remember(LiveBlock { space, address: open.first_argument }, open.resized_at);
        }
        return;
    }
    let block = LiveBlock { space, address };
    // If that address is still listed, its block was freed where no probe saw it.
    forget(block);
    let interval = if open.probe >= probe::MMAP { 1 } else { setting!(sample_bytes) };
    // SAFETY: the helper has no preconditions.
    if is_chosen(open.bytes, interval, unsafe { bpf_get_prandom_u32() })
        && let Some(scratch) = Scratch::begin(tag::ALLOCATION, Task::current(), Task::current_ids())
    {
        if open.probe < probe::MMAP {
            remember(block, scratch.record.header.time_ns);
        }
        scratch.record.header.set_payload(Allocation {
            block,
            bytes: open.bytes,
            probe: open.probe,
        });
        scratch.take_user_stack_from::<1>(
            open.return_address.wrapping_sub(1),
            sp + RETURN_ADDRESS_BYTES,
        );
        scratch.send();
    }
}
