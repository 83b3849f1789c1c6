//! Records that the BPF programs write to the ring, and the counters beside it.

use bytemuck::{Pod, Zeroable};

use crate::allocations::LiveBlock;
use crate::process::Image;
use crate::sites::Habit;
use crate::unwind::Registers;

pub const MAX_KERNEL_FRAMES: usize = 127;
pub const MAX_USER_FRAMES: usize = 1000;
/// This is counted in words. A runtime's frame takes two.
pub const MAX_FRAMES: usize =
    MAX_KERNEL_FRAMES + MAX_USER_FRAMES + 2 * crate::runtimes::MAX_RUNTIME_FRAMES;

pub const STACK_CHUNK_BYTES: usize = 2048;
/// How much of a stack is copied for the agent to walk, if its end is not within
/// [`crate::settings::Settings::whole_stack_bytes`].
pub const STACK_COPY_BYTES: usize = 64 << 10;

/// The first byte of each record.
pub mod tag {
    pub const STACK_CHUNK: u8 = 0;
    pub const CPU_SAMPLE: u8 = 1;
    pub const WAIT: u8 = 2;
    pub const CALL: u8 = 3;
    /// Of a thread that is not running. BPF cannot read its stack, so the agent does.
    pub const UNFINISHED_WAIT: u8 = 4;
    /// The next three are evidence of stalls, and are not stored as they are. This one is the stack
    /// of whatever ends an unusual wait.
    pub const WAKE_UP: u8 = 5;
    /// A short wait that ends a long run of timeouts at one site.
    pub const RETRIED_WAIT: u8 = 6;
    pub const CONTENTION: u8 = 7;
    pub const ALLOCATION: u8 = 8;
    /// A range of addresses that is about to be unmapped. It has no stack.
    pub const UNMAP: u8 = 9;
    pub const OOM_KILL: u8 = 10;
    pub const LAST: u8 = OOM_KILL;

    /// A program can interrupt another, so each has its own space in which to build a record. The last
    /// three tags borrow the clock's: a recording of memory has no clock, and a kill is rare.
    pub const SCRATCH_SPACES: u32 = WAKE_UP as u32;

    #[inline(always)]
    pub fn scratch_space(tag: u8) -> u32 {
        u32::from(match tag {
            ALLOCATION.. => CPU_SAMPLE,
            RETRIED_WAIT | CONTENTION => WAIT,
            own => own,
        }) - 1
    }

    /// This record has no content. It wakes the agent, because a program has started whose file
    /// the agent may not have open.
    pub const NEW_PROGRAM: u8 = u8::MAX;
}

/// Followed by `kernel_frames` addresses, `user_frames` addresses and `runtime_frames` frames, each
/// list leaf first. A user address in a runtime's generated code is followed by that runtime's frame,
/// whose two words count in `user_frames`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampleHeader {
    pub tag: u8,
    /// A [`crate::unwind::Stop`].
    pub stop: u8,
    pub cpu: u16,
    pub kernel_frames: u16,
    pub user_frames: u16,
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub image: Image,
    pub cgroup_id: u64,
    pub comm: [u8; 16],
    /// The version of the mappings that the walk used.
    pub version: u64,
    /// What is particular to the kind. The tag says how to read it.
    payload: [u64; 6],
    pub runtime_frames: u32,
    /// Non-zero if the thread has more of a runtime's frames than those.
    pub has_more_runtime_frames: u32,
    /// Where the walk stopped.
    pub registers: Registers,
}

impl SampleHeader {
    /// It copies bytes, because a cast would check the alignment and could panic, which BPF may not.
    #[inline(always)]
    pub fn set_payload<T: Pod>(&mut self, payload: T) {
        const { assert!(size_of::<T>() <= size_of::<[u64; 6]>()) };
        bytemuck::bytes_of_mut(&mut self.payload)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&payload));
    }

    pub fn payload<T: Pod>(&self) -> T {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&self.payload)[..size_of::<T>()])
    }
}

/// The payload of [`tag::CPU_SAMPLE`]: the kernel's counts for the thread. They are 0 unless stalls
/// are looked for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Progress {
    pub created_at: u64,
    pub runtime_ns: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    /// How often it has called `read`, `write` or their like.
    pub transfers: u64,
}

/// The payload of [`tag::WAIT`] and [`tag::RETRIED_WAIT`]. The wait ends at the header's time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Wait {
    pub duration_ns: u64,
    /// The last part of it, in which the thread had been woken and had no CPU.
    pub runnable_ns: u64,
    /// Its length together with the waits that timed out at the same site just before.
    pub with_retries_ns: u64,
    /// The address of the futex that it was for, or 0.
    pub futex: u64,
    /// How many waits it stands for, after thinning.
    pub count: u32,
    pub habit: Habit,
}

/// The payload of [`tag::UNFINISHED_WAIT`].
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct UnfinishedWait {
    pub duration_ns: u64,
    pub runnable_ns: u64,
    pub thread_pointer: u64,
    /// How often the thread has left a CPU.
    pub switches: u64,
}

impl From<UnfinishedWait> for Wait {
    fn from(UnfinishedWait { duration_ns, runnable_ns, .. }: UnfinishedWait) -> Self {
        Self { duration_ns, runnable_ns, with_retries_ns: duration_ns, count: 1, ..Self::default() }
    }
}

/// The payload of [`tag::WAKE_UP`]. The header is of the waker, and has a pid of 0 if that is out of scope.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct WakeUp {
    /// A futex on which the waker had itself been timing out until it last ran, or 0.
    pub waker_futex: u64,
    pub sleeper_tid: u32,
    pub waker_pid: u32,
    pub waker_tid: u32,
    pub padding: u32,
}

/// The payload of [`tag::CONTENTION`]: a stretch that ends at the header's time, and for much of which
/// the thread was runnable and had no CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Delay {
    pub duration_ns: u64,
    pub delayed_ns: u64,
    /// The part of that in which a cgroup of the thread was throttled.
    pub throttled_ns: u64,
    pub ran_ns: u64,
    /// The same two for the thread's whole life before.
    pub earlier_delayed_ns: u64,
    pub earlier_ran_ns: u64,
}

/// The payload of [`tag::CALL`]. The call returns at the header's time.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Call {
    /// Zero for a call that is traced and not timed.
    pub duration_ns: u64,
    /// [`Self::UNKNOWN`] if the thread was not followed on and off the CPU.
    pub off_cpu_ns: u64,
    /// [`crate::calls::Site::function`].
    pub function: u32,
    pub cpu: u32,
}

impl Call {
    pub const UNKNOWN: u64 = u64::MAX;
}

/// The payload of [`tag::ALLOCATION`] and [`tag::UNMAP`].
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Allocation {
    pub block: LiveBlock,
    pub bytes: u64,
    /// The kind of function that was called, from [`crate::allocations::probe`].
    pub probe: u64,
}

/// Stack bytes for the next sample with the same CPU and tag.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackChunk {
    pub tag: u8,
    pub sample_tag: u8,
    pub cpu: u16,
    pub padding: u32,
    /// The sample's time. It tells this chunk from those of a sample that was lost.
    pub time_ns: u64,
    pub address: u64,
    pub bytes: [u8; STACK_CHUNK_BYTES],
}

/// Kept for each CPU and tag.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    pub taken: u64,
    pub ring_full: u64,
    pub rate_limit: u64,
    /// Another probe had been interrupted while it used the scratch space.
    pub nested: u64,
    /// The kernel skipped the probe at one end of a wait.
    pub skipped_probe: u64,
    /// The table of live blocks had no room.
    pub table_full: u64,
    /// Calls whose timing began, and those whose timing also ended.
    pub entered: u64,
    pub timed: u64,
    /// Calls of an allocator whose return was not seen.
    pub unreturned: u64,
}

/// They are one value, so that the agent reads them with one system call.
pub type CountersByTag = [Counters; tag::LAST as usize + 1];

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RateLimit {
    /// Between two events, on average. Zero for no limit.
    pub interval_ns: u64,
}

impl RateLimit {
    pub fn per_second(events: Option<u32>) -> Self {
        Self { interval_ns: events.map_or(0, |events| 1_000_000_000 / u64::from(events.max(1))) }
    }
}
