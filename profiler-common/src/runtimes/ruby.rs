//! Reads the control frames of CRuby from a process. It runs in BPF.

use bytemuck::{Pod, Zeroable};

use super::{Attached, Cursor, Description, FrameList, Heap, RuntimeFrame, digest, tag};
use crate::arch::{HAS_FRAME_RECORDS, thread_local_block};
use crate::unwind::{Memory, Registers, Rule};

/// These are the same in all versions. They are byte offsets in an instruction sequence and in its body.
const SEQUENCE_BODY: u16 = 16;
const BODY_INSTRUCTIONS: u16 = 8;
const BODY_LOCATION: u16 = 64;
/// From here a string has its length and its first characters, or the address of those.
const STRING_CONTENT: u16 = 16;

/// Bits of the flags in a frame's environment.
const FINISH: u64 = 0x20;
const C_FRAME: u64 = 0x80;
const MAGIC_MASK: u64 = 0x7fff_0001;
const MAGIC_DUMMY: u64 = 0x7999_0001;

/// In a file with no symbol for the execution context, so many thread-local words are tried.
pub const MAX_THREAD_LOCAL_WORDS: u16 = 32;
const MAX_STACK_WORDS: u64 = 1 << 28;

/// YJIT's code has one native frame however deep Ruby calls go. That holds three saved registers,
/// and more of them while it calls for help.
const JIT_PUSHED_WORDS: core::ops::Range<i32> = 3..16;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Vm {
    /// See [`thread_local_block`].
    pub module_slot: u64,
    /// The start and the end of the interpreter's code.
    pub code: [u64; 2],
    /// The execution context is in one of so many words at this offset in the thread-local block.
    pub context_offset: u16,
    pub context_words: u16,
    pub frame_bytes: u16,
    /// The slot leads to this offset in the block.
    pub slot_offset: u16,
}

impl Attached for Vm {
    const TAG: u8 = tag::RUBY;
}

/// Where a method or a block is in its source. The first two are Ruby values.
pub struct Location {
    pub path: u64,
    pub label: u64,
    /// Before 3.2 this is a tagged integer.
    pub first_line: u32,
}

impl Location {
    #[inline(always)]
    pub fn of(body: u64, heap: &impl Heap) -> Self {
        let [path, _, label, first_line]: [u64; 4] = heap.field(body, BODY_LOCATION);
        Self { path, label, first_line: first_line as u32 }
    }

    /// Tells a body from another that later has the same address.
    #[inline(always)]
    pub fn fingerprint(&self, heap: &impl Heap) -> u32 {
        let [length, start, more]: [u64; 3] = heap.field(self.label, STRING_CONTENT);
        (digest([self.path, self.label, self.first_line.into(), length, start, more]) >> 32) as u32
    }
}

/// The index of the next instruction.
pub fn position_of(frame: &RuntimeFrame) -> u32 {
    ((frame.detail & !RuntimeFrame::ENTRY) >> 32) as u32
}

impl FrameList for Vm {
    #[inline(always)]
    fn first(&self, thread_pointer: u64, heap: &impl Heap) -> Cursor {
        let block = thread_local_block(thread_pointer, self.module_slot, heap)
            .wrapping_sub(self.slot_offset.into());
        for index in 0..self.context_words.min(MAX_THREAD_LOCAL_WORDS) {
            let context = heap.field(block, self.context_offset.wrapping_add(8 * index));
            let [stack, words, frame]: [u64; 3] = heap.read(context);
            let bound = stack.wrapping_add(words.wrapping_mul(8));
            // Control frames grow down from the end of the context's own stack.
            if words < MAX_STACK_WORDS && stack < frame && frame < bound {
                return Cursor { frame, bound };
            }
        }
        Cursor::default()
    }

    #[inline(always)]
    fn next(&self, cursor: &mut Cursor, heap: &impl Heap) -> Option<RuntimeFrame> {
        let [next_instruction, _, sequence, _, environment]: [u64; 5] = heap.read(cursor.frame);
        let caller = cursor.frame.wrapping_add(self.frame_bytes.into());
        cursor.frame = if caller < cursor.bound { caller } else { 0 };
        let flags: u64 = heap.read(environment);
        if sequence == 0 || flags & C_FRAME != 0 || flags & MAGIC_MASK == MAGIC_DUMMY {
            return None;
        }
        let body = heap.field(sequence, SEQUENCE_BODY);
        let position = next_instruction.wrapping_sub(heap.field(body, BODY_INSTRUCTIONS)) / 8;
        let detail = position.min(i32::MAX as u64) << 32
            | u64::from(Location::of(body, heap).fingerprint(heap))
            | if flags & FINISH == 0 { 0 } else { RuntimeFrame::ENTRY };
        Some(RuntimeFrame::new(tag::RUBY, body, detail))
    }
}

impl Vm {
    /// Steps over YJIT's code, which may keep no frame pointer. Its Ruby frames are in the list.
    #[inline(always)]
    pub(super) fn describe(
        &self,
        registers: &Registers,
        stack: &mut impl Memory,
    ) -> Option<Description> {
        if HAS_FRAME_RECORDS {
            return Some(Description::new(RuntimeFrame::new(tag::RUBY, 0, 0), Rule::GUESS));
        }
        let [start, end] = self.code;
        let mut returns_to_ruby = |words: &i32| {
            let found = stack.read(registers.sp().wrapping_add(8 * *words as u64));
            found.is_some_and(|address| start <= address && address < end)
        };
        let mut pushed = JIT_PUSHED_WORDS;
        let rule = Rule::after_pushing(8 * pushed.find(&mut returns_to_ruby)?);
        Some(Description::new(RuntimeFrame::new(tag::RUBY, 0, 0), rule))
    }
}
