//! The calls that have been entered and have not returned.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};

use crate::maps::{SIZED_AT_LOAD, SPREAD, opaque};

/// Where calls pair by depth, deeper recursion is not timed.
const MAX_DEPTH: u64 = 8;
const SLOT_BITS: u32 = profiler_common::calls::CALL_SLOTS.ilog2();
/// This bit is set in every hash. A slot whose owner lacks it is free.
const OPEN: u64 = 1;
/// A call that is this old may never return, so it gives up its slot to the next that wants it.
const KEEP_SLOT_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct CallKey {
    /// The thread or the coroutine.
    pub thread: u64,
    /// On the stack. So recursion pairs up, and a call that never returns shifts no later pair.
    pub place: u64,
    pub function: u32,
    /// A coroutine's address is unique only in its process.
    pub pid: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpenCall {
    pub entered_at: u64,
    /// The thread's `off_cpu_ns` then, or `u64::MAX` if that is not followed.
    pub off_cpu_ns: u64,
    pub return_address: u64,
    /// Of a user function's probed instruction. Otherwise 0.
    pub entry_address: u64,
    /// Calls that are open beyond [`MAX_DEPTH`]. Their returns must not be taken for this one's.
    pub untimed_callees: u64,
}

/// A cache line each, so that CPUs do not share one.
#[repr(C)]
struct Slot {
    /// The hash of the key. Once the call has returned, the same without [`OPEN`]: a second probe
    /// on its way out then knows that there is nothing to look for.
    owner: u64,
    call: OpenCall,
    padding: [u64; 2],
}

/// Inserting into a hash map and deleting again would be most of a fast call's cost. So a call takes
/// the slot that its key hashes to, if that is free. Should two CPUs take one in the same instant,
/// one of the calls is counted as not timed.
#[map]
static CALL_SLOTS: Array<Slot> = Array::with_max_entries(SIZED_AT_LOAD, 0);

/// The rest, by hash. Calls that never return are pushed out in the end. A key is never both here
/// and in a slot, so a return cannot find an older call at its place.
#[map]
static OPEN_CALLS: LruHashMap<u64, OpenCall> = LruHashMap::with_max_entries(SIZED_AT_LOAD, 0);

#[inline(always)]
fn hash(key: CallKey) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(SPREAD);
    let names = u64::from(key.pid) << 32 | u64::from(key.function);
    mix(mix(mix(0, key.thread), key.place), names) | OPEN
}

#[inline(always)]
fn slot(hash: u64) -> Option<&'static mut Slot> {
    // SAFETY: the entry lives as long as the map, and any mix of two writers' words is a valid one.
    Some(unsafe { &mut *CALL_SLOTS.get_ptr_mut((hash >> (64 - SLOT_BITS)) as u32)? })
}

impl Slot {
    /// Volatile, so that other CPUs see it in its order among the accesses to the call.
    #[inline(always)]
    fn set_owner(&mut self, owner: u64) {
        // SAFETY: it is a reference.
        unsafe { core::ptr::write_volatile(&mut self.owner, owner) };
    }

    /// Copies an old call to the map, where its return still finds it. Returns whether it did.
    #[inline(always)]
    fn vacate(&self, owner: u64, now: u64) -> bool {
        let entered_at = opaque(&self.call.entered_at);
        if now.saturating_sub(entered_at) < KEEP_SLOT_NS
            || OPEN_CALLS.insert(owner, self.call, 0).is_err()
        {
            return false;
        }
        // It may have returned on another CPU meanwhile, and must not be found a second time.
        let is_unchanged =
            opaque(&self.owner) == owner && opaque(&self.call.entered_at) == entered_at;
        if !is_unchanged {
            let _ = OPEN_CALLS.remove(owner);
        }
        is_unchanged
    }
}

#[inline(always)]
pub fn put(key: CallKey, call: OpenCall) {
    let hash = hash(key);
    let Some(slot) = slot(hash) else { return };
    let owner = opaque(&slot.owner);
    if owner != hash && owner & OPEN != 0 && !slot.vacate(owner, call.entered_at) {
        let _ = OPEN_CALLS.insert(hash, call, 0);
        return;
    }
    slot.set_owner(hash);
    // SAFETY: it is a reference.
    unsafe { core::ptr::write_volatile(&mut slot.call, call) };
    // An earlier call at this place may be there. Looking takes no lock, and removing does.
    if owner | OPEN != hash && OPEN_CALLS.get_ptr(hash).is_some() {
        let _ = OPEN_CALLS.remove(hash);
    }
}

#[inline(always)]
pub fn take(key: CallKey) -> Option<OpenCall> {
    let hash = hash(key);
    let slot = slot(hash)?;
    // The owner is read last. If it is still this call, no other had begun to overwrite the slot.
    let call = opaque(&slot.call);
    let owner = opaque(&slot.owner);
    if owner | OPEN != hash {
        return take_from_map(hash);
    }
    if owner != hash {
        return None;
    }
    slot.set_owner(hash & !OPEN);
    Some(call)
}

#[inline(always)]
fn take_from_map(hash: u64) -> Option<OpenCall> {
    // SAFETY: no other thread uses this key.
    let open = unsafe { &mut *OPEN_CALLS.get_ptr_mut(hash)? };
    if open.untimed_callees > 0 {
        open.untimed_callees -= 1;
        return None;
    }
    let call = *open;
    let _ = OPEN_CALLS.remove(hash);
    Some(call)
}

/// The depth of recursion stands for the call's place.
#[inline(always)]
pub fn push(key: CallKey, call: OpenCall) {
    for place in 0..MAX_DEPTH {
        if OPEN_CALLS.insert(hash(CallKey { place, ..key }), call, BPF_NOEXIST.into()).is_ok() {
            return;
        }
    }
    if let Some(deepest) = OPEN_CALLS.get_ptr_mut(hash(CallKey { place: MAX_DEPTH - 1, ..key })) {
        // SAFETY: no other thread uses this key.
        unsafe { (*deepest).untimed_callees += 1 };
    }
}

#[inline(always)]
pub fn pop(key: CallKey) -> Option<OpenCall> {
    let at = |place| hash(CallKey { place, ..key });
    let deeper = (1..MAX_DEPTH).take_while(|place| OPEN_CALLS.get_ptr(at(*place)).is_some());
    take_from_map(at(deeper.count() as u64))
}
