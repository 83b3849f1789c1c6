//! Constants that the agent gives the BPF programs when it loads them.

use bytemuck::{Pod, Zeroable};

use crate::record::RateLimit;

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
    pub waits: WaitSettings,
    pub calls: CallSettings,
    pub own_pid: u32,
    /// A stack that is no longer than this is copied whole.
    pub whole_stack_bytes: u32,
    /// One allocation is chosen in so many bytes, on average. Zero when memory is not recorded.
    pub sample_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WaitSettings {
    /// Zero when waits are not recorded.
    pub threshold_ns: u64,
    /// The shortest stall. Zero when stalls are not looked for.
    pub stall_ns: u64,
    /// The allowance of one process for its unusual waits, and the same as a rate. Zero for no limit.
    pub limit: RateLimit,
    pub per_second: u32,
    /// It matters who wakes a thread that has waited for so many of the kernel's ticks.
    pub watch_after_ticks: u32,
}

/// The flags are non-zero for yes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CallSettings {
    /// The unit of the histogram's rows.
    pub unit_ns: u64,
    /// One of [`crate::calls::mode`].
    pub mode: u32,
    /// If not zero, the one thread that is traced.
    pub tid: u32,
    pub stacks: u32,
    /// Whether to tell on-CPU from off-CPU time.
    pub split: u32,
    /// Whether the threshold is for on-CPU time alone.
    pub on_cpu_only: u32,
    pub padding: u32,
}

/// The one piece of state that is not fixed at load.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// When the recording of waits began. Zero before that, and after it has ended.
    pub waits_from: u64,
    /// BPF sets this when it has no room to follow a thread.
    pub missed_a_thread: u64,
    /// While this is zero, the probes on allocators do nothing.
    pub follows_allocations: u64,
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
    /// This offset is in bits, because `in_execve` is a bit field.
    pub task_in_execve_bit: u32,
    pub task_thread_pid: u32,
    pub task_thread_pointer: u32,
    pub task_altstack: u32,
    pub task_altstack_size: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub task_kernel_stack: u32,
    pub task_voluntary_switches: u32,
    pub task_involuntary_switches: u32,
    /// The path from a program that is being started to its inode.
    pub binprm_file: u32,
    pub file_inode: u32,
    pub task_comm: u32,
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_created_at: u32,
    pub task_runtime: u32,
    /// Zero on a kernel without `CONFIG_SCHED_INFO`.
    pub task_run_delay: u32,
    /// The path from a task to its cgroup's id.
    pub task_cgroups: u32,
    pub css_set_cgroup: u32,
    pub cgroup_node: u32,
    pub kernfs_node_id: u32,
    pub task_cpu: u32,
    /// Zero on a kernel without `CONFIG_TASK_XACCT`.
    pub task_reads: u32,
    pub task_writes: u32,
    /// The path from a task to the throttled time of its scheduling groups. The last is zero on a
    /// kernel without `CONFIG_CFS_BANDWIDTH`.
    pub task_group: u32,
    pub group_parent: u32,
    pub group_throttled_time: u32,
    /// What the threads of a process share, and the members of that which tell how it ended.
    pub task_signal: u32,
    pub signal_live_threads: u32,
    pub signal_exit_code: u32,
    pub signal_oom_mm: u32,
    pub signal_peak_pages: u32,
    /// The path from a task to the clock of its CPU's run queue. The first is zero on a kernel without
    /// `CONFIG_FAIR_GROUP_SCHED`.
    pub task_group_queue: u32,
    pub group_queue_cpu_queue: u32,
    pub cpu_queue_clock: u32,
}
