//! What the kernel knows about a process: which program it runs, and its hot mappings.

use bytemuck::{Pod, Zeroable};

/// Together with the pid, this names one run of one program.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Image {
    /// `CLOCK_BOOTTIME` when the process was forked.
    pub start_time_ns: u64,
    pub exec_count: u64,
    /// Where exec put the first stack. `/proc` shows this too, and not the exec count.
    pub start_stack: u64,
}

impl Image {
    /// For a process that has had no sample yet, of which only `/proc` has told.
    pub const fn starting_at(start_stack: u64) -> Self {
        Self { start_time_ns: 0, exec_count: 0, start_stack }
    }

    /// A number for one program in one process. Unlike a pid, it changes at exec and is never reused.
    #[inline(always)]
    pub fn address_space(&self) -> u64 {
        self.start_time_ns.wrapping_add(self.exec_count.wrapping_mul(crate::SPREAD))
    }

    /// Whether what is known under this image applies to a sample of the same pid.
    #[inline(always)]
    pub fn covers(&self, sampled: &Self) -> bool {
        self == sampled || *self == Self::starting_at(sampled.start_stack)
    }
}

/// As many as keep a [`KernelProcess`] and its hash entry within a 2 KiB allocation.
pub const MAX_KERNEL_MAPPINGS: usize = 75;

/// The table id of code that has no file. It is walked by frame pointer.
pub const NO_TABLE: u32 = 0;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct KernelMapping {
    pub start: u64,
    pub end: u64,
    /// The file offset that is mapped at `start`.
    pub file_offset: u32,
    pub table: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KernelProcess {
    pub image: Image,
    /// Unique among all processes, and new whenever an address changes its meaning.
    pub version: u64,
    pub mapping_count: u64,
    pub attachment: crate::runtimes::Attachment,
    pub mappings: [KernelMapping; MAX_KERNEL_MAPPINGS],
}
