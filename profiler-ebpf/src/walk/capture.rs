//! Builds one sample of the current thread and sends it.

use core::ffi::c_void;
use core::ops::ControlFlow;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{
    bpf_get_smp_processor_id, bpf_get_stack, bpf_get_task_stack, bpf_ktime_get_ns,
    bpf_ringbuf_output,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use bytemuck::{cast_slice, cast_slice_mut};
use profiler_common::process::KernelProcess;
use profiler_common::record::{MAX_FRAMES, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SampleHeader, tag};
use profiler_common::unwind::{Rule, Stop, step};

use super::generated;
use super::rules::Rules;
use super::stack_copy::StackCopy;
use crate::block_reader::StackReader;
use crate::maps::{
    FAMILIES, PROCESSES, RECORDS, SIZED_AT_LOAD, copy_words, count, opaque, setting,
};
use crate::record::Record;
use crate::repeat::{Body, repeat};
use crate::task::{Ids, Task};
use crate::{arch, runtimes};

/// See [`tag::scratch_space`].
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(SIZED_AT_LOAD, 0);

/// Between two samples the caches go cold, so what each sample needs is close together.
#[repr(C)]
pub struct Scratch {
    /// Probes on functions can interrupt or preempt one another.
    in_use: u64,
    /// Sent since the ring was last looked at.
    unchecked_bytes: u64,
    events: u64,
    pub(super) stack: StackReader,
    pub record: Record,
    copy: StackCopy,
    pub(super) runtimes: runtimes::WalkState,
    rules: Rules,
}

/// Asking how full the ring is costs cache misses, so a CPU asks only after sending this much.
const CHECK_RING_AFTER_BYTES: u64 = 4096;

const _: () = assert!(size_of::<Scratch>() <= 32 << 10, "the kernel's limit for a per-CPU value");

impl Scratch {
    #[inline(always)]
    pub fn begin(tag: u8, task: Task, ids: Ids) -> Option<&'static mut Self> {
        Self::begin_for(1, tag, task, ids)
    }

    /// Begins a record that stands for so many events.
    #[inline(always)]
    pub fn begin_for(events: u64, tag: u8, task: Task, ids: Ids) -> Option<&'static mut Self> {
        let scratch = Self::begun(tag)?;
        count(tag, |counters| counters.taken += events);
        if core::mem::replace(&mut scratch.in_use, 1) != 0 {
            count(tag, |counters| counters.nested += events);
            return None;
        }
        scratch.events = events;
        let header = &mut scratch.record.header;
        header.tag = tag;
        header.stop = Stop::NoUserStack as u8;
        (header.kernel_frames, header.user_frames) = (0, 0);
        (header.runtime_frames, header.has_more_runtime_frames) = (0, 0);
        (header.pid, header.tid) = (ids.pid, ids.tid);
        (header.comm, header.cgroup_id) = (task.comm(), task.cgroup_id());
        // SAFETY: the helpers have no preconditions.
        unsafe {
            header.time_ns = bpf_ktime_get_ns();
            header.cpu = bpf_get_smp_processor_id() as u16;
        }
        Some(scratch)
    }

    /// The record with this tag that has been begun and not sent.
    #[inline(always)]
    pub fn begun(tag: u8) -> Option<&'static mut Self> {
        Self::in_space(tag::scratch_space(tag))
    }

    #[inline(always)]
    pub(super) fn in_space(space: u32) -> Option<&'static mut Self> {
        // SAFETY: the entry is this CPU's, and this program's.
        SCRATCH.get_ptr_mut(space).map(|scratch| unsafe { &mut *scratch })
    }

    #[inline(always)]
    pub fn take_kernel_stack(&mut self, context: *mut c_void, at_most: usize) {
        let bytes = 8 * at_most.min(MAX_KERNEL_FRAMES) as u32;
        // SAFETY: `frames` is larger than `bytes`, and `context` is the program's own.
        let written =
            unsafe { bpf_get_stack(context, self.record.frames.as_mut_ptr().cast(), bytes, 0) };
        self.record.header.kernel_frames = (written.max(0) as u64 / 8) as u16;
    }

    /// Returns whether there is a user stack to walk. If so, it is left as deferred.
    #[inline(always)]
    fn take_registers(&mut self, task: Task) -> bool {
        let Some(image) = task.image() else { return false };
        (self.record.header.image, self.record.header.version) = (image, 0);
        let result = arch::read_user_registers(task, &image, &mut self.record.header.registers);
        self.record.header.stop = result.err().unwrap_or(Stop::Deferred) as u8;
        result.is_ok()
    }

    /// Of a thread that is not running. The agent reads its user stack.
    #[inline(always)]
    pub fn take_stacks_of(&mut self, task: Task) {
        let (into, bytes) = (self.record.frames.as_mut_ptr().cast(), 8 * MAX_KERNEL_FRAMES as u32);
        // SAFETY: `frames` is larger than `bytes`.
        let written = unsafe { bpf_get_task_stack(task.0 as *mut _, into, bytes, 0) };
        self.record.header.kernel_frames = (written.max(0) as u64 / 8) as u16;
        self.take_registers(task);
    }

    /// A stack of one frame, which takes no rule and so no version of the mappings.
    #[inline(always)]
    pub fn take_user_caller(&mut self, return_address: u64) {
        let Some(image) = Task::current().image() else { return };
        (self.record.header.image, self.record.header.version, self.record.header.stop) =
            (image, u64::MAX, Stop::TooDeep as u8);
        (self.record.frames[0], self.record.header.user_frames) =
            (return_address.wrapping_sub(1), 1);
    }

    #[inline(always)]
    pub fn take_user_stack<const FRAMES: usize>(&mut self) {
        self.take_user_stack_from::<FRAMES>(0, 0);
    }

    /// For a function that is returning: walks as if the thread were at `entry`, which is that function's
    /// start or its call, and had this `sp`. The callee-saved registers are by then what they were there.
    /// With an `entry` of zero, it walks from where the thread is.
    ///
    /// Each round of the loop is a call, and walks `FRAMES` frames. More are quicker, and take longer to verify.
    #[inline(never)]
    pub fn take_user_stack_from<const FRAMES: usize>(&mut self, entry: u64, sp: u64) {
        if !self.take_registers(Task::current()) {
            return;
        }
        if entry != 0 {
            self.record.header.registers.code_address = entry;
            self.record.header.registers.set_sp(sp);
        }
        self.stack.forget();
        let SampleHeader { pid, image, .. } = &self.record.header;
        // SAFETY: the kernel keeps an entry's memory valid while a program runs.
        let process = unsafe { PROCESSES.get(pid) }.filter(|process| process.image.covers(image));
        let attachment = match process {
            Some(process) => Some(&process.attachment),
            // SAFETY: the same.
            None => unsafe { FAMILIES.get(image.start_stack) },
        };
        match attachment.filter(|attachment| !attachment.is_none()) {
            Some(attachment) => {
                let into = core::slice::from_mut(&mut self.runtimes.attachment);
                copy_words(cast_slice(core::slice::from_ref(attachment)), cast_slice_mut(into));
                self.runtimes.frame_key = 0;
                self.runtimes.buffers.forget();
            }
            None => self.runtimes.attachment.clear(),
        }
        if let Some(process) = process {
            self.record.header.version = process.version;
            self.record.header.stop = Stop::TooDeep as u8;
            repeat((MAX_USER_FRAMES / FRAMES) as u32, Walk::<FRAMES> { scratch: self, process });
        }
        if !self.runtimes.attachment.is_none() {
            take_runtime_frames(self.space());
        }
        if opaque(&self.record.header.stop) == Stop::Deferred as u8 {
            self.copy.send(&self.record.header, &mut self.stack);
        }
    }

    #[inline(always)]
    fn space(&self) -> u32 {
        tag::scratch_space(self.record.header.tag)
    }

    #[inline(always)]
    pub fn send(&mut self) {
        let bytes = size_of::<SampleHeader>() + 8 * self.record.words().min(MAX_FRAMES);
        self.unchecked_bytes += bytes as u64;
        let is_due = self.unchecked_bytes >= CHECK_RING_AFTER_BYTES
            || self.record.header.stop == Stop::Deferred as u8;
        if is_due {
            self.unchecked_bytes = 0;
        }
        let urgent = is_due && RECORDS.query(BPF_RB_AVAIL_DATA.into()) >= setting!(wake_at_bytes);
        let flags = if urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        let (ring, record) = ((&raw const RECORDS).cast_mut(), &raw mut self.record.header);
        // SAFETY: `RingBuf` wraps its map definition, and `bytes` ends within `frames`.
        if unsafe { bpf_ringbuf_output(ring.cast(), record.cast(), bytes as u64, flags.into()) }
            != 0
        {
            count(self.record.header.tag, |counters| counters.ring_full += self.events);
        }
        self.in_use = 0;
    }
}

/// It is exported, so that the verifier checks it only once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn take_runtime_frames(space: u32) -> bool {
    let scratch = Scratch::in_space(space);
    scratch
        .map(|scratch| runtimes::take_frames(&mut scratch.runtimes, &mut scratch.record))
        .is_some()
}

struct Walk<'a, const FRAMES: usize> {
    scratch: &'a mut Scratch,
    process: &'a KernelProcess,
}

impl<const FRAMES: usize> Walk<'_, FRAMES> {
    #[inline(always)]
    fn frame(&mut self) -> Result<(), Stop> {
        let scratch = &mut *self.scratch;
        let address = scratch.record.header.registers.code_address;
        let rule = scratch.rules.find(self.process, address).ok_or(Stop::Deferred)?;
        let position = scratch.record.words();
        *scratch.record.frames.get_mut(position).ok_or(Stop::TooDeep)? = address;
        scratch.record.header.user_frames += 1;
        if rule.kind == Rule::GUESS.kind && !scratch.runtimes.attachment.is_none() {
            generated::describe(scratch.space());
            let description = &scratch.runtimes.description;
            if description.has_frame() {
                scratch.record.describe_user_frame(description.frame).ok_or(Stop::TooDeep)?;
            }
            return description.step(&mut scratch.record.header.registers, &mut scratch.stack);
        }
        step(rule, &mut scratch.record.header.registers, &mut scratch.stack)
    }
}

impl<const FRAMES: usize> Body for Walk<'_, FRAMES> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        // The opaque count keeps the compiler from making a copy of the step for each frame.
        for _ in 0..if FRAMES == 1 { 1 } else { opaque(&{ FRAMES }) } {
            if let Err(stop) = self.frame() {
                self.scratch.record.header.stop = stop as u8;
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}
