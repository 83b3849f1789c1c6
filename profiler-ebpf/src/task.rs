//! Reading the kernel's `task_struct`, at offsets that the loader supplies.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{
    bpf_get_current_pid_tgid, bpf_get_current_task, bpf_get_current_task_btf, bpf_probe_read_kernel,
};
use bytemuck::Pod;
use profiler_common::process::Image;

use crate::maps::{opaque, setting};

const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
const PF_USER_WORKER: u32 = 0x4000;
const PF_KTHREAD: u32 = 0x20_0000;

/// PID namespaces nest 32 deep. An agent deeper than this sees no process.
const MAX_AGENT_DEPTH: u32 = 8;
/// A quota is seen on a thread's own cgroup and on those up to so many levels above.
const MAX_QUOTA_DEPTH: u32 = 8;
/// A `struct upid` is a number and then a pointer to its namespace.
const UPID_BYTES: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

/// A plain load, which costs no helper call. The verifier must know the type that `base` points to.
/// It then checks the offset, and makes the load give zero where the pointer is bad.
#[inline(always)]
fn field<T: Pod>(base: u64, offset: u32) -> T {
    // SAFETY: see above.
    unsafe { core::ptr::read_volatile((base + u64::from(offset)) as *const T) }
}

/// From any address. Zero where the read fails, since the helper then clears the buffer.
#[inline(always)]
pub fn copied<T: Pod>(base: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address and always fills the buffer, and any bytes are a valid `T`.
    unsafe {
        bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            base.wrapping_add(offset.into()) as _,
        );
        value.assume_init()
    }
}

/// As the agent's PID namespace numbers them. Zero for a task that it cannot see.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// A thread's entry into the kernel.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub instruction: u64,
    pub sp: u64,
    /// Whether it is one with which an event loop waits on many descriptors.
    pub waits_for_events: bool,
    pub waits_for_a_child: bool,
    /// The addresses of a futex and of its timeout. They are 0 for any other call.
    pub futex: u64,
    pub futex_timeout: u64,
}

/// The verifier must know it for a task, except in [`Self::ids`], [`Self::leader`] and [`Self::tid`].
#[derive(Clone, Copy, PartialEq)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    /// As a mere number, on which the verifier allows arithmetic.
    #[inline(always)]
    pub fn current_address() -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_get_current_task() }
    }

    #[inline(always)]
    pub fn current_ids() -> Ids {
        if setting!(pid_namespace) == 0 {
            // SAFETY: the helper has no preconditions.
            let both = unsafe { bpf_get_current_pid_tgid() };
            return Ids { pid: (both >> 32) as u32, tid: both as u32 };
        }
        Self::current().ids()
    }

    #[inline(always)]
    pub fn ids(self) -> Ids {
        Ids { pid: self.leader().tid(), tid: self.tid() }
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(copied(self.0, setting!(offsets.task_leader)))
    }

    /// Unlike [`Self::leader`], this gives a pointer that the verifier knows for a task.
    #[inline(always)]
    pub fn typed_leader(self) -> Self {
        Self(field(self.0, setting!(offsets.task_leader)))
    }

    #[inline(never)]
    pub fn tid(self) -> u32 {
        if setting!(pid_namespace) == 0 {
            return copied(self.0, setting!(offsets.task_tid));
        }
        let pid: u64 = copied(self.0, setting!(offsets.task_thread_pid));
        let depth: u32 = copied(pid, setting!(offsets.pid_level));
        for level in 1..=MAX_AGENT_DEPTH {
            if level > depth {
                break;
            }
            let upid = setting!(offsets.pid_numbers) + level * UPID_BYTES;
            let namespace: u64 = copied(pid, upid + UPID_NAMESPACE);
            let inode: u32 = copied(namespace, setting!(offsets.pid_namespace_inode));
            if inode == setting!(pid_namespace) {
                return copied(pid, upid);
            }
        }
        0
    }

    /// `None` when the task has no user stack. In the middle of exec its registers still belong to
    /// the old program and its memory to the new.
    #[inline(always)]
    pub fn image(self) -> Option<Image> {
        let flags: u32 = field(self.0, setting!(offsets.task_flags));
        if flags & (PF_EXITING | PF_IO_WORKER | PF_USER_WORKER | PF_KTHREAD) != 0 {
            return None;
        }
        let in_execve = setting!(offsets.task_in_execve_bit);
        if field::<u8>(self.0, in_execve / 8) >> (in_execve % 8) & 1 != 0 {
            return None;
        }
        let mm: u64 = field(self.0, setting!(offsets.task_mm));
        (mm != 0).then(|| Image {
            start_time_ns: field(self.typed_leader().0, setting!(offsets.task_start_time)),
            exec_count: field(self.0, setting!(offsets.task_exec_count)),
            start_stack: field(mm, setting!(offsets.mm_start_stack)),
        })
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        field::<u32>(self.0, setting!(offsets.task_flags)) & PF_EXITING != 0
    }

    /// For an exiting thread. The OOM killer also marks processes that were exiting anyway.
    #[inline(always)]
    pub fn ends_an_oom_victim(self) -> bool {
        const SIGKILL: u32 = 9;
        let signal: u64 = field(self.0, setting!(offsets.task_signal));
        field::<u64>(signal, setting!(offsets.signal_oom_mm)) != 0
            && field::<u32>(signal, setting!(offsets.signal_live_threads)) == 0
            && field::<u32>(signal, setting!(offsets.signal_exit_code)) == SIGKILL
    }

    /// The most that its process has had resident. The kernel sets it as the last thread exits.
    #[inline(always)]
    pub fn peak_pages(self) -> u64 {
        field(field(self.0, setting!(offsets.task_signal)), setting!(offsets.signal_peak_pages))
    }

    #[inline(always)]
    pub fn is_runnable(self) -> bool {
        field::<u32>(self.0, setting!(offsets.task_state)) == 0
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        field::<u8>(self.0, setting!(offsets.task_on_cpu)) != 0
    }

    /// The time is that of `CLOCK_MONOTONIC`.
    #[inline(always)]
    pub fn created_at(self) -> u64 {
        field(self.0, setting!(offsets.task_created_at))
    }

    /// Nanoseconds on a CPU, as of its last switch or tick.
    #[inline(always)]
    pub fn runtime(self) -> u64 {
        field(self.0, setting!(offsets.task_runtime))
    }

    /// How often it has left a CPU.
    #[inline(always)]
    pub fn switches(self) -> u64 {
        self.sleeps() + field::<u64>(self.0, setting!(offsets.task_involuntary_switches))
    }

    /// How often it has left a CPU of its own accord.
    #[inline(always)]
    pub fn sleeps(self) -> u64 {
        field(self.0, setting!(offsets.task_voluntary_switches))
    }

    /// How often it has called `read`, `write` or their like. Zero if the kernel does not count that.
    #[inline(always)]
    pub fn transfers(self) -> u64 {
        let (reads, writes) = (setting!(offsets.task_reads), setting!(offsets.task_writes));
        if reads == 0 { 0 } else { field::<u64>(self.0, reads) + field::<u64>(self.0, writes) }
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        field(self.0, setting!(offsets.task_cpu))
    }

    /// The sum of the times for which a CPU quota has ever stopped its cgroup, or one above that.
    #[inline(always)]
    pub fn cgroups_throttled(self) -> u64 {
        let (offset, mut sum) = (setting!(offsets.group_throttled_time), 0u64);
        let mut group: u64 =
            if offset == 0 { 0 } else { field(self.0, setting!(offsets.task_group)) };
        for _ in 0..MAX_QUOTA_DEPTH {
            if group == 0 {
                break;
            }
            sum = sum.wrapping_add(field(group, offset));
            group = field(group, setting!(offsets.group_parent));
        }
        sum
    }

    /// As a mere number. The verifier lets no pointer be multiplied, and takes a swapped one for a number.
    #[inline(always)]
    pub fn address(self) -> u64 {
        opaque(&self.0.swap_bytes()).swap_bytes()
    }

    /// The lowest address of its kernel stack.
    #[inline(always)]
    pub fn kernel_stack(self) -> u64 {
        copied(self.0, setting!(offsets.task_kernel_stack))
    }

    /// Nanoseconds for which it has been runnable and not running.
    #[inline(always)]
    pub fn run_delay(self) -> u64 {
        let offset = setting!(offsets.task_run_delay);
        if offset == 0 { 0 } else { field(self.0, offset) }
    }

    /// The scheduler's own clock on its CPU, as of the last switch or tick there.
    #[inline(always)]
    pub fn scheduler_clock(self) -> u64 {
        let group_queue = field(self.0, setting!(offsets.task_group_queue));
        let cpu_queue = field(group_queue, setting!(offsets.group_queue_cpu_queue));
        field(cpu_queue, setting!(offsets.cpu_queue_clock))
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        field::<u32>(self.0, setting!(offsets.task_tid)) == 0
    }

    #[inline(always)]
    pub fn comm(self) -> [u8; 16] {
        let offset = setting!(offsets.task_comm);
        bytemuck::cast([field::<u64>(self.0, offset), field(self.0, offset + 8)])
    }

    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        let cgroup =
            field(field(self.0, setting!(offsets.task_cgroups)), setting!(offsets.css_set_cgroup));
        field(field(cgroup, setting!(offsets.cgroup_node)), setting!(offsets.kernfs_node_id))
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        field(self.0, setting!(offsets.task_thread_pointer))
    }

    /// The start and size of the stack for signal handlers.
    #[inline(always)]
    pub fn altstack(self) -> (u64, u64) {
        let size = field(self.0, setting!(offsets.task_altstack_size));
        (field(self.0, setting!(offsets.task_altstack)), size)
    }
}
