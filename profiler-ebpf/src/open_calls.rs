//! The calls that have been entered and have not returned.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};

use crate::maps::{SIZED_AT_LOAD, SPREAD, opaque};

/// Where calls pair by depth, deeper recursion is not timed.
const MAX_DEPTH: u64 = 8;
const SLOT_BITS: u32 = 12;
const FREE: u64 = 0;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CallKey {
    /// The thread or the goroutine.
    pub thread: u64,
    /// On the stack. So recursion pairs up, and a call that never returns shifts no later pair.
    pub place: u64,
    pub function: u32,
    /// A goroutine's address is unique only in its process.
    pub pid: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpenCall {
    pub entered_at: u64,
    /// The thread's `off_cpu_ns` then, or `u64::MAX` if that is not followed.
    pub off_cpu_ns: u64,
    pub return_address: u64,
    /// Calls that are open beyond [`MAX_DEPTH`]. Their returns must not be taken for this one's.
    pub untimed_callees: u64,
}

/// A cache line each, so that CPUs do not share one.
#[repr(C)]
struct Slot {
    /// The hash of the key, or [`FREE`].
    owner: u64,
    call: OpenCall,
    padding: [u64; 3],
}

/// Inserting into a hash map and deleting again would be most of a fast call's cost. So a call takes
/// the slot that its key hashes to, if that is free. Should two CPUs take one in the same instant,
/// one of the calls is counted as not timed.
#[map]
static CALL_SLOTS: Array<Slot> = Array::with_max_entries(1 << SLOT_BITS, 0);

/// The rest. Calls that never return are pushed out in the end.
#[map]
static OPEN_CALLS: LruHashMap<CallKey, OpenCall> = LruHashMap::with_max_entries(SIZED_AT_LOAD, 0);

#[inline(always)]
fn slot(key: CallKey) -> Option<(u64, &'static mut Slot)> {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(SPREAD);
    let hash =
        mix(mix(mix(0, key.thread), key.place), u64::from(key.pid) << 32 | u64::from(key.function));
    // SAFETY: the entry lives as long as the map, and any mix of two writers' words is a valid one.
    Some((hash | 1, unsafe { &mut *CALL_SLOTS.get_ptr_mut((hash >> (64 - SLOT_BITS)) as u32)? }))
}

#[inline(always)]
pub fn put(key: CallKey, call: OpenCall) {
    match slot(key) {
        Some((hash, slot)) if slot.owner == FREE || slot.owner == hash => {
            (slot.owner, slot.call) = (hash, call)
        }
        _ => drop(OPEN_CALLS.insert(key, call, 0)),
    }
}

#[inline(always)]
pub fn take(key: CallKey) -> Option<OpenCall> {
    let Some((_, slot)) = slot(key).filter(|(hash, slot)| slot.owner == *hash) else {
        return take_from_map(key);
    };
    // Volatile, so that the call has been read by the time that another CPU sees the slot as free.
    let call = opaque(&slot.call);
    // SAFETY: it is a reference.
    unsafe { core::ptr::write_volatile(&mut slot.owner, FREE) };
    Some(call)
}

#[inline(always)]
fn take_from_map(key: CallKey) -> Option<OpenCall> {
    // SAFETY: no other thread uses this key.
    let open = unsafe { &mut *OPEN_CALLS.get_ptr_mut(key)? };
    if open.untimed_callees > 0 {
        open.untimed_callees -= 1;
        return None;
    }
    let call = *open;
    let _ = OPEN_CALLS.remove(key);
    Some(call)
}

/// With the depth of recursion as the place.
#[inline(always)]
pub fn push(key: CallKey, call: OpenCall) {
    for place in 0..MAX_DEPTH {
        if OPEN_CALLS.insert(CallKey { place, ..key }, call, BPF_NOEXIST.into()).is_ok() {
            return;
        }
    }
    if let Some(deepest) = OPEN_CALLS.get_ptr_mut(CallKey { place: MAX_DEPTH - 1, ..key }) {
        // SAFETY: no other thread uses this key.
        unsafe { (*deepest).untimed_callees += 1 };
    }
}

#[inline(always)]
pub fn pop(key: CallKey) -> Option<OpenCall> {
    let deeper = (1..MAX_DEPTH)
        .take_while(|place| OPEN_CALLS.get_ptr(CallKey { place: *place, ..key }).is_some());
    take_from_map(CallKey { place: deeper.count() as u64, ..key })
}
