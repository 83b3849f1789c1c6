//! Sends the rest of a stack to the agent, when the walk cannot go on in the kernel.

use core::ops::ControlFlow;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use profiler_common::arch::{RED_ZONE, SIGNAL_FRAME, SignalFrame};
use profiler_common::record::{STACK_CHUNK_BYTES, STACK_COPY_BYTES, SampleHeader, StackChunk, tag};
use profiler_common::unwind::Memory;

use crate::block_reader::StackReader;
use crate::maps::{RECORDS, setting};
use crate::repeat::{Body, repeat};
use crate::task::Task;

const CHUNK: u64 = STACK_CHUNK_BYTES as u64;
/// How far below the top of a signal stack its first frame may be. The saved vector registers lie
/// between, and with AMX they take 11 KiB.
const SIGNAL_FRAME_WORDS: u32 = (16 << 10) / 8;

#[repr(C)]
pub struct StackCopy {
    next: u64,
    end: u64,
    altstack: u64,
    altstack_size: u64,
    /// The stack pointer of the code that a handler on the signal stack interrupted, or 0.
    interrupted_sp: u64,
}

impl StackCopy {
    #[inline(always)]
    pub fn send(&mut self, header: &SampleHeader, stack: &mut StackReader) {
        // The last quarter of the ring is kept for samples, which matter more than their copies.
        if RECORDS.query(BPF_RB_AVAIL_DATA.into()) > 3 * setting!(wake_at_bytes) {
            return;
        }
        let mut sp = header.registers.sp();
        (self.altstack, self.altstack_size) = Task::current().altstack();
        if sp.wrapping_sub(self.altstack) < self.altstack_size {
            self.send_range(header, sp, self.altstack.wrapping_add(self.altstack_size));
            self.interrupted_sp = 0;
            repeat(SIGNAL_FRAME_WORDS, FindSignalFrame { copy: self, stack });
            sp = self.interrupted_sp;
        }
        // The first thread's frames end where exec started them. The C library puts another
        // thread's control block just above its stack.
        let above = |top: u64| if top > sp { top } else { u64::MAX };
        let top = above(header.image.start_stack).min(above(Task::current().thread_pointer()));
        if sp != 0 {
            self.send_range(header, sp, top);
        }
    }

    #[inline(never)]
    fn send_range(&mut self, header: &SampleHeader, sp: u64, top: u64) {
        self.next = sp.wrapping_sub(RED_ZONE) & !(CHUNK - 1);
        // A top that is far away is not that of this stack, which may be a coroutine's.
        let whole = u64::from(setting!(whole_stack_bytes)).max(STACK_COPY_BYTES as u64);
        self.end = if top.wrapping_sub(sp) <= whole {
            top
        } else {
            sp.wrapping_add(STACK_COPY_BYTES as u64)
        };
        repeat((whole / CHUNK) as u32 + 2, SendChunk { copy: self, header });
    }
}

struct SendChunk<'a> {
    copy: &'a mut StackCopy,
    header: &'a SampleHeader,
}

impl Body for SendChunk<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        if self.copy.next >= self.copy.end {
            return ControlFlow::Break(());
        }
        let Some(mut entry) = RECORDS.reserve::<StackChunk>(0) else {
            return ControlFlow::Break(());
        };
        // SAFETY: the ring's memory is mapped, and any bytes are a valid chunk.
        let chunk = unsafe { entry.assume_init_mut() };
        (chunk.tag, chunk.sample_tag) = (tag::STACK_CHUNK, self.header.tag);
        (chunk.cpu, chunk.time_ns) = (self.header.cpu, self.header.time_ns);
        chunk.address = self.copy.next;
        let into = chunk.bytes.as_mut_ptr().cast();
        // A page that was never touched cannot be read. It holds no frame, so the copy goes on.
        // SAFETY: `bytes` has room for a chunk, and the helper checks the source.
        if unsafe { bpf_probe_read_user(into, CHUNK as u32, self.copy.next as _) } == 0 {
            entry.submit(BPF_RB_NO_WAKEUP.into());
        } else {
            entry.discard(BPF_RB_NO_WAKEUP.into());
        }
        self.copy.next = self.copy.next.wrapping_add(CHUNK);
        ControlFlow::Continue(())
    }
}

/// Looks down from the top of the signal stack for the `ucontext_t` that describes that stack.
struct FindSignalFrame<'a> {
    copy: &'a mut StackCopy,
    stack: &'a mut StackReader,
}

impl Body for FindSignalFrame<'_> {
    #[inline(always)]
    fn round(&mut self, index: u32) -> ControlFlow<()> {
        let StackCopy { altstack, altstack_size, .. } = *self.copy;
        let top = altstack.wrapping_add(altstack_size) & !7;
        let context = top.wrapping_sub(SIGNAL_FRAME.instruction_pointer + 8 * u64::from(index));
        let mut field = |offset| self.stack.read(context.wrapping_add(offset));
        if field(SignalFrame::ALTSTACK) != Some(altstack)
            || field(SignalFrame::ALTSTACK_SIZE) != Some(altstack_size)
        {
            return ControlFlow::Continue(());
        }
        self.copy.interrupted_sp = field(SIGNAL_FRAME.stack_pointer).unwrap_or(0);
        ControlFlow::Break(())
    }
}
