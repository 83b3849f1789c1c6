//! Reads from a stack what a thread waits for, and what has woken one.

use profiler_model::{Cause, FrameKind, Stack, WokenBy};

use crate::runtimes;

/// What a thread that sleeps in the kernel is doing there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// Something is in its way. No thread waits like this for work.
    Obstacle(Cause),
    /// It waits for another party or for time to pass, which may be all that it has to do.
    Request(Cause),
    /// `poll` or `select`, with which programs wait for one reply as well as for work.
    Poll,
    /// `epoll` or io_uring.
    Events,
    /// Anything else, such as a condition variable, `accept` or `waitpid`.
    Unknown,
}

/// The first rule that matches the start of any kernel function's name holds.
const KERNEL_RULES: [(Blocking, &[&str]); 10] = [
    (Blocking::Events, &["ep_poll", "do_epoll_", "io_cqring_wait"]),
    (
        Blocking::Obstacle(Cause::Lock),
        &[
            "rwsem_down_",
            "__mutex_lock",
            "percpu_rwsem_wait",
            "futex_lock_pi",
            "locks_lock_inode_wait",
            "fcntl_setlk",
        ],
    ),
    (
        Blocking::Obstacle(Cause::Other),
        &[
            "request_wait_answer",
            "rpc_wait_bit",
            "do_signal_stop",
            "do_freezer_trap",
            "__refrigerator",
            "mem_cgroup_handle_over_high",
            "__mem_cgroup_handle_over_high",
            "try_to_free_",
        ],
    ),
    (Blocking::Obstacle(Cause::PageFault), &["handle_mm_fault"]),
    (
        Blocking::Obstacle(Cause::Disk),
        &[
            "io_schedule",
            "folio_wait_",
            "submit_bio_wait",
            "blk_io_schedule",
            "balance_dirty_pages",
            "jbd2_log_wait_commit",
            "wait_transaction_locked",
            "xlog_wait",
            "wb_wait_for_completion",
            "do_fsync",
            "vfs_fsync",
        ],
    ),
    (Blocking::Request(Cause::Pipe), &["pipe_read", "pipe_write", "anon_pipe_", "pipe_wait_"]),
    (Blocking::Unknown, &["do_accept", "__sys_accept"]),
    (
        Blocking::Request(Cause::Network),
        &[
            "sk_wait_data",
            "sk_stream_wait_",
            "unix_stream_read",
            "unix_stream_data_wait",
            "unix_wait_for_peer",
            "__skb_wait_for_more",
            "sock_alloc_send",
            "__inet_stream_connect",
        ],
    ),
    (Blocking::Poll, &["do_sys_poll", "do_select"]),
    (Blocking::Request(Cause::Sleep), &["do_nanosleep", "hrtimer_nanosleep"]),
];

/// Parts of the names of functions that take a lock, in C, C++, Rust, PostgreSQL and the JVM.
const LOCK_FUNCTIONS: [&str; 11] = [
    "mutex_lock",
    "mutex_timedlock",
    "lll_lock_wait",
    "pthread_rwlock_",
    "lock_contended",
    "read_contended",
    "write_contended",
    "lock_slow",
    "LockSlow",
    "LockAcquire",
    "ObjectMonitor::enter",
];
/// A function that is further from the wait than this only holds the lock that it has taken.
const MAX_LOCK_DEPTH: usize = 8;

fn functions(stack: &Stack, in_kernel: bool) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    let frames =
        stack.frames.iter().filter(move |frame| (frame.kind == FrameKind::Kernel) == in_kernel);
    frames.map(|frame| frame.lines.iter().map(|line| &*line.function))
}

fn is_in_kernel_function(stack: &Stack, starts: &[&str]) -> bool {
    functions(stack, true).flatten().any(|name| starts.iter().any(|start| name.starts_with(start)))
}

pub fn blocking(stack: &Stack) -> Blocking {
    let rule = KERNEL_RULES.iter().find(|(_, starts)| is_in_kernel_function(stack, starts));
    let in_kernel = rule.map_or(Blocking::Unknown, |(blocking, _)| *blocking);
    let takes_lock = |name: &str| {
        LOCK_FUNCTIONS.iter().any(|part| name.contains(part))
            || (in_kernel == Blocking::Unknown
                && (name.ends_with("_lock") || name.ends_with("::lock")))
    };
    match in_kernel {
        Blocking::Obstacle(_) => in_kernel,
        _ if functions(stack, false).take(MAX_LOCK_DEPTH).flatten().any(takes_lock)
            || runtimes::waits_for_lock(stack) =>
        {
            Blocking::Obstacle(Cause::Lock)
        }
        _ => in_kernel,
    }
}

/// What a thread does between two pieces of work.
#[derive(Clone, Copy, PartialEq)]
pub enum Exchange {
    /// It asks for events, as only an event loop does.
    Events,
    /// It talks to a client.
    Socket,
}

/// Of a CPU sample.
pub fn exchange(stack: &Stack) -> Option<Exchange> {
    const EVENTS: [&str; 4] =
        ["do_epoll_wait", "do_epoll_pwait", "ep_send_events", "ep_try_send_events"];
    const SOCKET: [&str; 6] = [
        "__sys_recv",
        "__sys_send",
        "__sys_accept",
        "sock_read_iter",
        "sock_write_iter",
        "do_sys_poll",
    ];
    // These are near the entry of the system call, so the search starts there.
    let kernel = stack.frames.partition_point(|frame| frame.kind == FrameKind::Kernel);
    stack.frames[..kernel].iter().rev().flat_map(|frame| frame.names()).find_map(|name| {
        let is_among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        is_among(&EVENTS)
            .then_some(Exchange::Events)
            .or(is_among(&SOCKET).then_some(Exchange::Socket))
    })
}

/// `stack` is that of the CPU at the wake-up.
pub fn waker(stack: &Stack) -> WokenBy {
    let has = |starts: &[&str]| is_in_kernel_function(stack, starts);
    let in_interrupt = has(&[
        "asm_common_interrupt",
        "asm_sysvec_",
        "gic_handle_irq",
        "irq_exit_rcu",
        "__irq_exit_rcu",
        "run_ksoftirqd",
    ]);
    if has(&["hrtimer_wakeup", "__hrtimer_run_queues", "call_timer_fn"]) {
        WokenBy::Timer
    } else if has(&["blk_update_request", "blk_mq_end_request", "blk_complete_reqs", "bio_endio"]) {
        WokenBy::Disk
    } else if has(&["net_rx_action"]) {
        // A thread that sends over loopback delivers its own packet.
        if !in_interrupt && has(&["process_backlog"]) && has(&["__dev_queue_xmit"]) {
            WokenBy::Thread
        } else {
            WokenBy::Network
        }
    } else if in_interrupt || has(&["handle_softirqs", "__do_softirq"]) {
        WokenBy::Interrupt
    } else if functions(stack, true).flatten().next().is_none() {
        // Without names, a bystander could not be told from the waker.
        WokenBy::Unknown
    } else {
        WokenBy::Thread
    }
}

/// Whether a waker is releasing a futex, and is not, for example, sending a signal.
pub fn wakes_a_futex(waker: &Stack) -> bool {
    is_in_kernel_function(waker, &["do_futex", "futex_"])
}

/// What a poll was waiting for, by the stack of its waker.
pub fn channel(waker: &Stack) -> Option<Cause> {
    let rules: [(Cause, &[&str]); 2] = [
        (Cause::Network, &["sock_def_", "sk_stream_write_space", "unix_write_space"]),
        (Cause::Pipe, &["pipe_write", "pipe_read", "anon_pipe_"]),
    ];
    rules
        .into_iter()
        .find(|(_, starts)| is_in_kernel_function(waker, starts))
        .map(|(cause, _)| cause)
}
