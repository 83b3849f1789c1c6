//! Drives the walk over CPython's frames.

use core::ops::ControlFlow;

use profiler_common::runtimes::MAX_RUNTIME_FRAMES;
use profiler_common::runtimes::cpython::{Interpreter, MAX_PYTHON_THREADS, Walk};

use crate::maps::opaque;
use crate::record::Record;
use crate::repeat::{Body, repeat};
use crate::task::Task;

/// Small, because these structures are scattered over the heap.
pub type HeapReader = crate::block_reader::BlockReader<32>;

const HINTS: usize = 64;
/// A hint has the address of a thread's state in so many bits, and above them a part of the thread's id.
const ADDRESS_BITS: u32 = 48;

#[repr(C)]
pub struct WalkState {
    walk: Walk,
    thread_pointer: u64,
    heap: HeapReader,
    /// Where the states of recent threads were, by their ids. That spares a search through all of a process's.
    hints: [u64; HINTS],
}

#[inline(never)]
pub fn take_frames(python: &Interpreter, state: &mut WalkState, record: &mut Record) {
    state.heap.forget();
    let Some(walk) = Walk::begin(python, &mut state.heap) else { return };
    (state.walk, state.thread_pointer) = (walk, Task::current().thread_pointer());
    let tid = u64::from(opaque(&record.header.tid));
    let (slot, owner) = (tid as usize % HINTS, (tid / HINTS as u64) << ADDRESS_BITS);
    let hint = state.hints[slot] ^ owner;
    if hint >> ADDRESS_BITS != 0
        || !state.walk.try_hint(hint, &python.layout, state.thread_pointer, &mut state.heap)
    {
        repeat(MAX_PYTHON_THREADS, Seek { state, python });
        state.hints[slot] = if state.walk.frame == 0 { 0 } else { state.walk.found ^ owner };
    }
    repeat(MAX_RUNTIME_FRAMES as u32, Next { state, python, record });
    record.header.has_more_runtime_frames = u32::from(state.walk.frame != 0);
}

struct Seek<'a> {
    state: &'a mut WalkState,
    python: &'a Interpreter,
}

impl Body for Seek<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        let WalkState { walk, thread_pointer, heap, .. } = self.state;
        walk.seek(&self.python.layout, *thread_pointer, heap)
            .map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}

struct Next<'a> {
    state: &'a mut WalkState,
    record: &'a mut Record,
    python: &'a Interpreter,
}

impl Body for Next<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        let WalkState { walk, heap, .. } = self.state;
        let frame = walk.next(&self.python.layout, heap);
        frame
            .and_then(|frame| self.record.push_runtime_frame(frame.tagged()))
            .map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}
