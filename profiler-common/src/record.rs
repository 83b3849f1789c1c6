//! Records that the BPF programs write to the ring, and the counters beside it.

use bytemuck::{Pod, Zeroable};

use crate::process::Image;
use crate::unwind::Registers;

pub const MAX_KERNEL_FRAMES: usize = 127;
pub const MAX_USER_FRAMES: usize = 1000;
pub const MAX_FRAMES: usize = MAX_KERNEL_FRAMES + MAX_USER_FRAMES;

pub const STACK_CHUNK_BYTES: usize = 2048;
/// How much of a stack is copied when the agent has to finish the walk.
pub const STACK_COPY_BYTES: usize = 64 << 10;

/// The first byte of each record.
pub mod tag {
    pub const STACK_CHUNK: u8 = 0;
    pub const CPU_SAMPLE: u8 = 1;
}

/// Followed by `kernel_frames` and then `user_frames` addresses, each list leaf first.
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
    /// Where the walk stopped.
    pub registers: Registers,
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

/// Kept per CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    pub taken: u64,
    pub ring_full: u64,
}
