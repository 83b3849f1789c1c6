//! Drives the walk over CPython's frames.

use core::ops::ControlFlow;

use profiler_common::python::{Interpreter, MAX_PYTHON_FRAMES, MAX_PYTHON_THREADS, Walk};

use crate::capture::Scratch;
use crate::repeat::{Body, repeat};
use crate::task::Task;

/// Small, because these structures are scattered over the heap.
pub type HeapReader = crate::block_reader::BlockReader<32>;

#[repr(C)]
pub struct PythonWalk {
    walk: Walk,
    thread_pointer: u64,
    heap: HeapReader,
}

#[inline(never)]
pub fn take_frames(scratch: &mut Scratch, python: &Interpreter) {
    let state = &mut scratch.python;
    state.heap.forget();
    let Some(walk) = Walk::begin(python, &mut state.heap) else { return };
    (state.walk, state.thread_pointer) = (walk, Task::current().thread_pointer());
    repeat(MAX_PYTHON_THREADS, Seek { state, python });
    repeat(MAX_PYTHON_FRAMES as u32, Next { scratch, python });
    scratch.header.python_is_cut = u16::from(scratch.python.walk.frame != 0);
}

struct Seek<'a> {
    state: &'a mut PythonWalk,
    python: &'a Interpreter,
}

impl Body for Seek<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        let PythonWalk { walk, thread_pointer, heap } = self.state;
        walk.seek(&self.python.layout, *thread_pointer, heap)
            .map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}

struct Next<'a> {
    scratch: &'a mut Scratch,
    python: &'a Interpreter,
}

impl Body for Next<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        let PythonWalk { walk, heap, .. } = &mut self.scratch.python;
        let frame = walk.next(&self.python.layout, heap);
        frame
            .and_then(|frame| self.scratch.push_python(frame))
            .map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}
