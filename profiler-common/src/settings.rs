//! Constants that the agent gives the BPF programs when it loads them.

use bytemuck::{Pod, Zeroable};

pub const MAX_CGROUPS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub cgroups: [CgroupFilter; MAX_CGROUPS],
    pub offsets: KernelOffsets,
    pub cgroup_count: u32,
    /// Inode of the agent's PID namespace, or 0 for the initial one.
    pub pid_namespace: u32,
    /// Non-zero when every process is in scope.
    pub everything: u32,
    /// Non-zero when the descendants of a target are targets too.
    pub children: u32,
    /// A sample wakes the agent only when the ring holds this many bytes.
    pub wake_at_bytes: u64,
}

/// A cgroup and all below it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupFilter {
    pub id: u64,
    pub depth: u64,
}

/// Byte offsets into kernel structures, from the running kernel's BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KernelOffsets {
    pub task_flags: u32,
    pub task_mm: u32,
    pub task_tid: u32,
    pub task_leader: u32,
    pub task_start_time: u32,
    pub task_exec_count: u32,
    /// In bits: `in_execve` is a bit field.
    pub task_in_execve_bit: u32,
    pub task_thread_pid: u32,
    pub task_thread_pointer: u32,
    pub task_altstack: u32,
    pub task_altstack_size: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub padding: u32,
}
