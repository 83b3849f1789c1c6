//! The maps and constants that the agent shares with the programs.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
pub use profiler_common::SPREAD;
use profiler_common::process::KernelProcess;
use profiler_common::record::{Counters, CountersByTag};
use profiler_common::runtimes::Attachment;
use profiler_common::settings::{Control, Settings};
use profiler_common::unwind::table::{Page, PageKey};

/// The loader sets the real size of each map that is declared with this one.
pub const SIZED_AT_LOAD: u32 = 1;

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(SIZED_AT_LOAD, 0);

#[map]
static COUNTERS: PerCpuArray<CountersByTag> = PerCpuArray::with_max_entries(1, 0);

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, 0);

/// The pids in scope, unless every process is.
#[map]
pub static TARGETS: HashMap<u32, u8> = HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

#[map]
pub static PROCESSES: HashMap<u32, KernelProcess> =
    HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

/// The runtime of a process that has no entry above yet, by the start of its first stack. That is
/// random, and a forked child has its parent's.
#[map]
pub static FAMILIES: LruHashMap<u64, Attachment> = LruHashMap::with_max_entries(256, 0);

#[map]
pub static TABLE_PAGES: HashMap<PageKey, Page> =
    HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

#[unsafe(no_mangle)]
// SAFETY: `Settings` is plain data, for which zero is valid.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a field of [`SETTINGS`] as the loader patched it. The verifier sees a constant, and drops
/// the code that it rules out.
macro_rules! setting {
    ($($field:tt)+) => {
        $crate::maps::opaque(&$crate::maps::SETTINGS.$($field)+)
    };
}
pub(crate) use setting;

/// A load that the compiler can neither fold nor repeat. The verifier needs a bounds check to be
/// on the very register that is then used.
#[inline(always)]
pub fn opaque<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(place) }
}

/// The compiler would copy byte by byte, in a loop that the verifier follows round by round.
#[inline(always)]
pub fn copy_words(from: &[u64], into: &mut [u64]) {
    into.iter_mut().zip(from).for_each(|(into, from)| *into = opaque(from));
}

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    // SAFETY: the entry lives as long as the map, and each field has one writer.
    CONTROL.get_ptr_mut(0).map(|control| unsafe { &mut *control })
}

#[inline(always)]
pub fn count(tag: u8, update: impl FnOnce(&mut Counters)) {
    // SAFETY: the entry is this CPU's.
    let all = COUNTERS.get_ptr_mut(0).map(|all| unsafe { &mut *all });
    if let Some(counters) = all.and_then(|all| all.get_mut(opaque(&usize::from(tag)))) {
        update(counters);
    }
}
