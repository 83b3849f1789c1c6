//! Reads PHP's frames from a process. It runs in BPF.

use bytemuck::{Pod, Zeroable};

use super::{Attached, Cursor, FrameList, Heap, RuntimeFrame, digest, tag};

/// These are the same in all versions. They are byte offsets in a class, a string and an instruction.
pub const CLASS_NAME: u16 = 8;
const STRING_HASH: u16 = 8;
const INSTRUCTION_LINE: u16 = 24;

const INTERNAL_FUNCTION: u8 = 1;
/// In a frame's flags: C code has called it.
const CALL_TOP: u64 = 1 << 17;
/// This bit marks the address of a file's name, which stands for the top level of that script. The function
/// of that is freed after each request, even with an opcode cache.
const TOP_LEVEL: u64 = 1;
const LINE_BITS: u32 = 20;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Executor {
    /// The address of `executor_globals.current_execute_data`.
    pub current_frame: u64,
    /// The byte offset of the file's name in a function. Its first and last lines follow.
    pub function_file: u16,
    pub padding: [u16; 3],
}

impl Attached for Executor {
    const TAG: u8 = tag::PHP;
}

/// The parts of a `zend_function` that name it. The texts are addresses of strings, or zero.
pub struct Function {
    pub name: u64,
    pub class: u64,
    /// Zero for a function that is written in C.
    pub file: u64,
    pub first_line: u32,
}

impl Function {
    fn top_level(file: u64) -> Self {
        Self { name: 0, class: 0, file, first_line: 1 }
    }

    /// It goes by the texts and not by addresses, because each request uses the same memory anew.
    #[inline(always)]
    pub fn fingerprint(&self, heap: &impl Heap) -> u64 {
        let hash = |text| if text == 0 { 0 } else { heap.field(text, STRING_HASH) };
        let parts = [hash(self.name), hash(self.class), hash(self.file), self.first_line.into()];
        digest(parts) >> (LINE_BITS + 1)
    }
}

pub fn fingerprint_of(frame: &RuntimeFrame) -> u64 {
    (frame.detail & !RuntimeFrame::ENTRY) >> LINE_BITS
}

/// Zero if it is not known.
pub fn line_of(frame: &RuntimeFrame) -> u32 {
    frame.detail as u32 % (1 << LINE_BITS)
}

impl Executor {
    /// Takes the address of a frame that [`FrameList::next`] has given.
    pub fn function_of_frame(&self, address: u64, heap: &impl Heap) -> Function {
        if address & TOP_LEVEL == 0 {
            self.function(address, heap)
        } else {
            Function::top_level(address & !TOP_LEVEL)
        }
    }

    #[inline(always)]
    fn function(&self, address: u64, heap: &impl Heap) -> Function {
        let [kind, name, scope]: [u64; 3] = heap.read(address);
        let [file, lines]: [u64; 2] = if kind as u8 == INTERNAL_FUNCTION {
            [0; 2]
        } else {
            heap.field(address, self.function_file)
        };
        let class = if scope == 0 { 0 } else { heap.field(scope, CLASS_NAME) };
        Function { name, class, file, first_line: lines as u32 }
    }
}

impl FrameList for Executor {
    #[inline(always)]
    fn first(&self, _: u64, heap: &impl Heap) -> Cursor {
        Cursor { frame: heap.read(self.current_frame), bound: 0 }
    }

    #[inline(always)]
    fn next(&self, cursor: &mut Cursor, heap: &impl Heap) -> Option<RuntimeFrame> {
        let [instruction, _, _, mut address, _, flags, caller]: [u64; 7] = heap.read(cursor.frame);
        cursor.frame = caller;
        // A generator that delegates has a placeholder with no function.
        let mut function = self.function(Some(address).filter(|address| *address != 0)?, heap);
        if function.name == 0 && function.file != 0 {
            (address, function) = (function.file | TOP_LEVEL, Function::top_level(function.file));
        }
        let mut detail = function.fingerprint(heap) << LINE_BITS;
        if function.file != 0 {
            let line: u32 = heap.field(instruction, INSTRUCTION_LINE);
            detail |= if line < 1 << LINE_BITS { line.into() } else { 0 };
            detail |= if flags & CALL_TOP == 0 { 0 } else { RuntimeFrame::ENTRY };
        } else if function.name == 0 {
            // A fiber starts here, if C has called it. Its callers are on another native stack.
            cursor.frame = if flags & CALL_TOP == 0 && flags as u32 != 0 { caller } else { 0 };
            return None;
        }
        Some(RuntimeFrame::new(tag::PHP, address, detail))
    }
}
