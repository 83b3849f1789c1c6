//! Reads CPython's frames from a process. It runs in BPF.
//!
//! Only addresses are collected here. The agent reads the names that they lead to.

use bytemuck::{Pod, Zeroable};

use super::{Attached, RuntimeFrame, tag};
use crate::unwind::Memory;

/// How many thread states are looked at for the sampled thread's.
pub const MAX_PYTHON_THREADS: u32 = 1024;

/// Where one version keeps things. All are byte offsets unless they say otherwise.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u16,
    /// Of the thread's `pthread_t`.
    pub thread_id: u16,
    pub thread_frame: u16,
    /// If `thread_frame` leads to a `_PyCFrame`, where that keeps the frame. Else [`ABSENT`].
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// Of an instruction pointer, or before 3.11 of a 32-bit index.
    pub frame_instruction: u16,
    /// Of the byte that tells where a call of the C evaluation function begins. [`ABSENT`] where
    /// each Python frame has such a call to itself.
    pub frame_marker: u16,
    /// From this value on, the marker means a frame that stands for C code and has no code of its
    /// own. Zero where it is a flag on the first real frame.
    pub shim_from: u16,
    pub code_file: u16,
    pub code_name: u16,
    pub code_first_line: u16,
}

pub const ABSENT: u16 = u16::MAX;
/// No frame can be read at this address, so a walk stops there and counts as incomplete.
const UNREADABLE: u64 = 8;
/// In every version, a thread state points to its interpreter after its two neighbours.
const THREAD_INTERPRETER: u16 = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of the pointer to the first interpreter.
    pub list: u64,
    pub layout: Layout,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct PythonFrame {
    /// Zero for a frame of the interpreter's own, such as one that marks where a call from C begins.
    pub code: u64,
    /// See [`fingerprint`].
    pub fingerprint: u32,
    /// The low bits of the instruction's address or index, and [`Self::ENTRY`].
    pub position: u32,
}

impl PythonFrame {
    pub const ENTRY: u32 = (RuntimeFrame::ENTRY >> 32) as u32;

    #[inline(always)]
    pub fn tagged(self) -> RuntimeFrame {
        RuntimeFrame::new(
            tag::CPYTHON,
            self.code,
            u64::from(self.position) << 32 | u64::from(self.fingerprint),
        )
    }

    pub fn of(frame: &RuntimeFrame) -> Self {
        let (fingerprint, position) = (frame.detail as u32, (frame.detail >> 32) as u32);
        Self { code: frame.address(), fingerprint, position }
    }
}

impl Attached for Interpreter {
    const TAG: u8 = tag::CPYTHON;
}

/// Tells a code object from another that later has the same address.
#[inline(always)]
pub fn fingerprint(file: u64, name: u64, first_line: u32) -> u32 {
    ((file >> 3) as u32).rotate_left(11) ^ (name >> 3) as u32 ^ first_line.rotate_left(22)
}

/// The aligned word that holds the field, shifted so that the field comes first.
#[inline(always)]
fn field(memory: &mut impl Memory, base: u64, offset: impl Into<u64>) -> Option<u64> {
    let address = base.wrapping_add(offset.into());
    Some(memory.read(address & !7)? >> (8 * (address & 7)))
}

/// Both steps below are driven by the caller, because BPF must run its loops through a helper.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Walk {
    interpreter: u64,
    thread: u64,
    /// The thread state that has the frames, once it is found.
    pub found: u64,
    /// The next to read. Zero at the end, and until the thread is found.
    pub frame: u64,
}

impl Walk {
    #[inline(always)]
    pub fn begin(python: &Interpreter, memory: &mut impl Memory) -> Option<Self> {
        Some(Self { interpreter: memory.read(python.list)?, ..Self::default() })
    }

    /// Tries a state that the thread has had before, in place of the search. It counts only if it still belongs
    /// to the newest interpreter, because its memory may have been reused, or the thread may have entered another.
    #[inline(always)]
    pub fn try_hint(
        &mut self,
        state: u64,
        layout: &Layout,
        thread_pointer: u64,
        memory: &mut impl Memory,
    ) -> bool {
        field(memory, state, THREAD_INTERPRETER) == Some(self.interpreter)
            && self.try_state(state, layout, thread_pointer, memory)
    }

    /// Returns whether this is a state of the thread, and has frames. If so, the walk starts there.
    #[inline(always)]
    fn try_state(
        &mut self,
        state: u64,
        layout: &Layout,
        thread_pointer: u64,
        memory: &mut impl Memory,
    ) -> bool {
        let mut innermost_frame = || {
            let current = field(memory, state, layout.thread_frame)?;
            let id = field(memory, state, layout.thread_id)?;
            crate::arch::is_thread(id, thread_pointer).then_some(())?;
            if layout.cframe_frame == ABSENT {
                Some(current)
            } else {
                field(memory, current, layout.cframe_frame)
            }
        };
        (self.found, self.frame) = (state, innermost_frame().unwrap_or(0));
        self.frame != 0
    }

    /// Looks at one more thread state, and returns `Some` while there are others to look at. Going
    /// by the list, and not by who holds the GIL, finds threads that have released it.
    #[inline(always)]
    pub fn seek(
        &mut self,
        layout: &Layout,
        thread_pointer: u64,
        memory: &mut impl Memory,
    ) -> Option<()> {
        if self.thread == 0 {
            let interpreter = Some(self.interpreter).filter(|address| *address != 0)?;
            self.thread = field(memory, interpreter, layout.interpreter_threads)?;
            self.interpreter = field(memory, interpreter, layout.interpreter_next)?;
            return Some(());
        }
        let state = self.thread;
        self.thread = field(memory, state, layout.thread_next)?;
        (!self.try_state(state, layout, thread_pointer, memory)).then_some(())
    }

    /// The next frame, from the leaf on.
    #[inline(always)]
    pub fn next(&mut self, layout: &Layout, memory: &mut impl Memory) -> Option<PythonFrame> {
        let frame = Some(self.frame).filter(|address| *address != 0)?;
        let marker = if layout.frame_marker == ABSENT {
            1
        } else {
            field(memory, frame, layout.frame_marker)? as u8
        };
        let position = field(memory, frame, layout.frame_instruction)? as u32 & !PythonFrame::ENTRY;
        // Since 3.14 the low bits of a reference are tags.
        let code = field(memory, frame, layout.frame_code)? & !7;
        let previous = field(memory, frame, layout.frame_previous)?;
        let is_shim = layout.shim_from != 0 && u16::from(marker) >= layout.shim_from;
        let found = if is_shim {
            PythonFrame { code: 0, fingerprint: 0, position: PythonFrame::ENTRY }
        } else {
            let first_line = field(memory, code, layout.code_first_line)? as u32;
            let fingerprint = fingerprint(
                field(memory, code, layout.code_file)?,
                field(memory, code, layout.code_name)?,
                first_line,
            );
            let entry = if layout.shim_from == 0 && marker != 0 { PythonFrame::ENTRY } else { 0 };
            // Since 3.13 a frame with no source runs below `__init__`, to check what that returns.
            // Python's own tracebacks leave it out.
            let code = if layout.shim_from != 0 && first_line == 0 { 0 } else { code };
            PythonFrame { code, fingerprint, position: position | entry }
        };
        // Where there are shims, a whole list ends in one. A generator that yields can lose its caller a moment early.
        let is_cut = previous == 0 && layout.shim_from != 0 && !is_shim;
        self.frame = if is_cut { UNREADABLE } else { previous };
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It starts at address 0.
    struct Words([u64; 8]);

    impl Memory for Words {
        fn read(&mut self, address: u64) -> Option<u64> {
            self.0.get(usize::try_from(address / 8).ok()?).copied()
        }
    }

    #[test]
    fn a_hint_counts_only_while_it_is_a_state_of_the_thread_in_the_newest_interpreter_with_frames()
    {
        const THREAD: u64 = 0x7000_0000;
        let layout =
            Layout { thread_frame: 24, thread_id: 32, cframe_frame: ABSENT, ..Layout::zeroed() };
        let id =
            (THREAD - 0x1000..=THREAD).rfind(|id| crate::arch::is_thread(*id, THREAD)).unwrap();
        let first_frame = |interpreter, frame, id| {
            let mut memory = Words([0x500, 0, 0, interpreter, frame, id, 0, 0]);
            let mut walk = Walk::begin(&Interpreter { list: 0, layout }, &mut memory).unwrap();
            walk.try_hint(8, &layout, THREAD, &mut memory).then_some(walk.frame)
        };
        assert_eq!(first_frame(0x500, 0x900, id), Some(0x900));
        assert_eq!(first_frame(0x600, 0x900, id), None);
        assert_eq!(first_frame(0x500, 0, id), None);
        assert_eq!(first_frame(0x500, 0x900, id + 0x10_0000), None);
    }
}
