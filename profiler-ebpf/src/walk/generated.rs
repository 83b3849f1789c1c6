//! Gets the description of a frame in a runtime's generated code.
//!
//! The verifier checks an exported function once, and any other once for each state of its callers. It
//! demands that one returns a value. There are three, so that none needs much of the stack.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::runtimes::{Description, Sighting};

use super::Scratch;
use super::cache::Cache;

type Sightings = Cache<Sighting, 448>;

/// By scratch space. Only the first has any, which is that of CPU samples and allocations.
#[map]
static SIGHTINGS: PerCpuArray<Sightings> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn sightings(space: u32) -> Option<&'static mut Sightings> {
    // SAFETY: the entry is this CPU's, and goes with the scratch space.
    SIGHTINGS.get_ptr_mut(space).map(|sightings| unsafe { &mut *sightings })
}

/// Leaves the description of the frame that the walk is in, in the scratch space.
#[inline(always)]
pub fn describe(space: u32) {
    if !recall_frame(space) {
        read_frame(space);
        note_frame(space);
    }
}

/// Returns whether it has found a description.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn recall_frame(space: u32) -> bool {
    let Some(Scratch { runtimes, record, stack, .. }) = Scratch::in_space(space) else {
        return false;
    };
    let header = &record.header;
    let key = Description::key(&runtimes.attachment, &header.registers, stack)
        .map_or(0, |key| key ^ header.image.address_space());
    let is_recursion = core::mem::replace(&mut runtimes.frame_key, key) == key;
    if key == 0 {
        return false;
    }
    if is_recursion && runtimes.description.is_reusable() {
        return true;
    }
    let recalled = sightings(space).and_then(|all| all.find(key)?.recall(header.time_ns));
    recalled.map(|description| runtimes.description = description).is_some()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_frame(space: u32) -> bool {
    let Some(Scratch { runtimes, record, stack, .. }) = Scratch::in_space(space) else {
        return false;
    };
    runtimes.description =
        Description::of(&runtimes.attachment, &record.header.registers, stack, &runtimes.buffers);
    true
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_frame(space: u32) -> bool {
    let Some(Scratch { runtimes, record, .. }) = Scratch::in_space(space) else { return false };
    let (key, description, now) =
        (runtimes.frame_key, &runtimes.description, record.header.time_ns);
    if key == 0 || !description.is_reusable() {
        return false;
    }
    let Some(sightings) = sightings(space) else { return false };
    if let Some(known) = sightings.found(key) {
        known.repeat(description, now);
    } else if let Some(place) = sightings.add(key, |other| other.is_in_use(now)) {
        *place = Sighting::new(description, now);
    }
    true
}
