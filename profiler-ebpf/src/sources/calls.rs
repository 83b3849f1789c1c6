//! Counts, traces and times calls. The back ends differ only in how they attach.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;

use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_ktime_get_ns};
use aya_ebpf::macros::{fentry, fexit, kprobe, map};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::{FEntryContext, FExitContext, ProbeContext};
use profiler_common::arch::RETURN_ADDRESS_BYTES;
use profiler_common::calls::{CallRule, Histogram, Site, fine_bucket, log2, mode, pairing};
use profiler_common::record::{Call, MAX_KERNEL_FRAMES, tag};

use super::open_calls::{self, CallKey, OpenCall};
use super::{limit, threads};
use crate::maps::{SIZED_AT_LOAD, count, opaque, setting};
use crate::task::{Ids, Task};
use crate::walk::Scratch;
use crate::{arch, runtimes, scope};

/// Enough to get past the probe's own frames to the function's caller.
const FRAMES_TO_CALLER: usize = 6;
/// No call has this return address.
const NO_CALL: u64 = u64::MAX;

#[map]
static CALL_RULES: Array<CallRule> = Array::with_max_entries(SIZED_AT_LOAD, 0);

#[map]
static CALL_COUNTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(SIZED_AT_LOAD, 0);

#[map]
static HISTOGRAM: PerCpuArray<Histogram> = PerCpuArray::with_max_entries(1, 0);

#[kprobe]
pub fn enter_by_probe(context: ProbeContext) -> u32 {
    Hit::by_probe(&context, false).map_or(0, Hit::enter)
}

#[kprobe]
pub fn leave_by_probe(context: ProbeContext) -> u32 {
    Hit::by_probe(&context, true).map_or(0, Hit::leave)
}

#[fentry]
pub fn enter_by_trampoline(context: FEntryContext) -> u32 {
    Hit::by_trampoline(context.as_ptr()).map_or(0, Hit::enter)
}

#[fexit]
pub fn leave_by_trampoline(context: FExitContext) -> u32 {
    Hit::by_trampoline(context.as_ptr()).map_or(0, Hit::leave)
}

#[inline(always)]
fn is_timed() -> bool {
    setting!(calls.mode) >= mode::HISTOGRAM
}

/// A probe that fired in scope.
struct Hit {
    context: *mut c_void,
    site: Site,
    rule: &'static CallRule,
    ids: Ids,
    key: CallKey,
    /// Of a user function. Otherwise 0, as are the next two.
    return_address: u64,
    /// Where on the stack the return address is.
    sp: u64,
    /// The address of the probed instruction.
    address: u64,
}

impl Hit {
    #[inline(always)]
    fn new(context: *mut c_void) -> Option<Self> {
        let ids = Task::current_ids();
        let tid = setting!(calls.tid);
        // The idle task has pid 0, and interrupts run in it. The tracer's own output is left out,
        // or tracing `write` would feed itself.
        let in_scope = setting!(everything) != 0 || scope::contains(ids.pid);
        if !in_scope || ids.pid == setting!(own_pid) || (tid != 0 && ids.tid != tid) {
            return None;
        }
        // SAFETY: `context` is the program's own.
        let site: Site = bytemuck::cast(unsafe { bpf_get_attach_cookie(context) });
        let rule = CALL_RULES.get(site.rule.into()).filter(|rule| rule.armed != 0)?;
        if rule.cgroup.id != 0 && !scope::is_in(rule.cgroup) {
            return None;
        }
        // The idle tasks of all CPUs have the same id.
        let thread = if ids.tid == 0 { Task::current_address() } else { ids.tid.into() };
        let key = CallKey { thread, place: 0, function: site.function, pid: ids.pid };
        Some(Self { context, site, rule, ids, key, return_address: 0, sp: 0, address: 0 })
    }

    #[inline(always)]
    fn by_probe(context: &ProbeContext, returning: bool) -> Option<Self> {
        let mut hit = Self::new(context.as_ptr())?;
        let in_caller = hit.site.pairing >= pairing::AFTER_CALL;
        let sp = arch::stack_pointer(context) - if in_caller { RETURN_ADDRESS_BYTES } else { 0 };
        hit.key.place = match hit.site.pairing {
            _ if setting!(calls.mode) == mode::COUNT => return Some(hit),
            pairing::KPROBE if returning => sp - RETURN_ADDRESS_BYTES,
            pairing::KPROBE_MULTI => 0,
            pairing::COROUTINE => {
                let (coroutine, stack_top) = runtimes::current_coroutine(context);
                hit.key.thread = coroutine;
                stack_top.wrapping_sub(sp)
            }
            _ => sp,
        };
        if hit.is_in_user_code() {
            (hit.sp, hit.address) = (sp, arch::instruction_pointer(context));
            hit.return_address = arch::return_address(context, sp);
        }
        // A return leaves its address just below the stack pointer, where signals spare it.
        if in_caller
            && (hit.site.pairing == pairing::AROUND_CALL || hit.return_address != hit.address)
        {
            hit.return_address = NO_CALL;
        }
        Some(hit)
    }

    /// One trampoline runs both programs, from one frame.
    #[inline(always)]
    fn by_trampoline(context: *mut c_void) -> Option<Self> {
        let mut hit = Self::new(context)?;
        // The key is hashed. The verifier lets no pointer be multiplied, and takes a swapped one for a number.
        hit.key.place = (context as u64).swap_bytes();
        Some(hit)
    }

    #[inline(always)]
    fn is_in_user_code(&self) -> bool {
        self.site.pairing >= pairing::USER
    }

    #[inline(always)]
    fn enter(self) -> u32 {
        if is_timed() {
            self.open();
        } else if setting!(calls.mode) == mode::TRACE {
            self.send(0, u64::MAX, 0);
        } else if let Some(calls) = CALL_COUNTS.get_ptr_mut(self.site.function) {
            // SAFETY: the entry is this CPU's.
            unsafe { *calls += 1 };
        }
        0
    }

    #[inline(always)]
    fn open(self) {
        count(tag::CALL, |counters| counters.entered += 1);
        let is_split = setting!(calls.split) != 0 && self.site.pairing != pairing::COROUTINE;
        let thread = is_split.then(threads::follow_running).flatten();
        let call = OpenCall {
            off_cpu_ns: thread.map_or(u64::MAX, |thread| thread.off_cpu_ns),
            return_address: self.return_address,
            entry_address: self.address,
            untimed_callees: 0,
            // SAFETY: the helper has no preconditions.
            entered_at: unsafe { bpf_ktime_get_ns() },
        };
        if self.site.pairing == pairing::KPROBE_MULTI {
            open_calls::push(self.key, call)
        } else {
            open_calls::put(self.key, call)
        }
    }

    #[inline(always)]
    fn close(&self) -> Option<OpenCall> {
        let call = if self.site.pairing == pairing::KPROBE_MULTI {
            open_calls::pop(self.key)
        } else {
            open_calls::take(self.key)
        }?;
        // If not, the entry is of an earlier call at this place that never returned.
        (call.return_address == self.return_address).then_some(call)
    }

    #[inline(always)]
    fn leave(self) -> u32 {
        // SAFETY: the helper has no preconditions.
        let now = unsafe { bpf_ktime_get_ns() };
        let Some(call) = self.close() else { return 0 };
        count(tag::CALL, |counters| counters.timed += 1);
        let duration = now.saturating_sub(call.entered_at);
        if setting!(calls.mode) == mode::HISTOGRAM {
            add_to_histogram(duration);
            return 0;
        }
        if duration < self.rule.threshold_ns {
            return 0;
        }
        let thread = (call.off_cpu_ns != u64::MAX)
            .then(|| threads::timing(Task::current_address()))
            .flatten();
        // No `Option`: the verifier refuses a copy of the unset register that `None` may leave.
        let off_cpu =
            thread.map_or(u64::MAX, |thread| thread.off_cpu_ns.wrapping_sub(call.off_cpu_ns));
        let measured = if setting!(calls.on_cpu_only) != 0 && off_cpu != u64::MAX {
            duration.saturating_sub(off_cpu)
        } else {
            duration
        };
        if measured >= self.rule.threshold_ns
            && limit::admits(self.site.rule.into(), self.rule.limit, tag::CALL, now)
        {
            self.send(duration, off_cpu, call.entry_address);
        }
        0
    }

    #[inline(always)]
    fn send(&self, duration_ns: u64, off_cpu_ns: u64, entry_address: u64) {
        let Some(scratch) = Scratch::begin(tag::CALL, Task::current(), self.ids) else { return };
        let (function, cpu) = (self.site.function, scratch.record.header.cpu.into());
        scratch.record.header.set_payload(Call { duration_ns, off_cpu_ns, function, cpu });
        if setting!(calls.stacks) != 0 {
            if !self.is_in_user_code() {
                scratch.take_kernel_stack(self.context, MAX_KERNEL_FRAMES);
            }
            // After a tail call the thread is in another function, and after the return in the caller.
            scratch.take_user_stack_from::<1>(entry_address, self.sp);
        } else if setting!(calls.mode) == mode::TRACE && self.is_in_user_code() {
            scratch.take_user_caller(self.return_address);
        } else if setting!(calls.mode) == mode::TRACE {
            scratch.take_kernel_stack(self.context, FRAMES_TO_CALLER);
        }
        scratch.send();
    }
}

#[inline(always)]
fn add_to_histogram(nanos: u64) {
    let Some(histogram) = HISTOGRAM.get_ptr_mut(0) else { return };
    // SAFETY: the entry is this CPU's.
    let Histogram { sum_ns, rows, fine } = unsafe { &mut *histogram };
    *sum_ns += nanos;
    rows[opaque(&log2(nanos / setting!(calls.unit_ns).max(1))) as usize % rows.len()] += 1;
    fine[opaque(&fine_bucket(nanos)) % fine.len()] += 1;
}
