//! Walks the frames of HotSpot, whose compiled code keeps no frame pointer. It runs in BPF.
//!
//! Code lies in blobs in up to three heaps. Each blob's header gives the size of its frame.

mod arch;

use bytemuck::{Pod, Zeroable};

use super::{Attached, Description, HEAP_BLOCK_BYTES, Heap, RuntimeFrame, digest, tag};
use crate::unwind::{Memory, Registers, Rule};

pub const MAX_CODE_HEAPS: usize = 3;
/// In the map of a heap's segments, any other value says how far to go back for the start of the block.
const FREE_SEGMENT: u8 = 0xff;
/// Each hop goes back by up to 16 KiB.
const MAX_HOPS: usize = 32;
/// The first of the heap's buffers are for the headers of blobs. Then come the map of segments, and methods.
const HEADER_BUFFERS: usize = 2;
const SEGMENT_BUFFER: usize = HEADER_BUFFERS;
const METHOD_BUFFER: usize = HEADER_BUFFERS + 1;
/// An interpreted frame is never this large.
const MAX_FRAME_BYTES: u64 = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CodeHeap {
    pub start: u64,
    pub segment_map: u64,
}

/// Byte offsets, unless they say otherwise. The virtual machine states them all.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    /// The base-2 logarithm of a segment's size.
    pub segment_bits: u8,
    /// Non-zero if a blob gives its code and its handlers as addresses, and not as offsets.
    pub has_addresses: u8,
    /// The sizes of a block's header, of a compiled method's, of a `ConstMethod`, and of a pool's header.
    pub block_bytes: u16,
    pub compiled_bytes: u16,
    pub body_bytes: u16,
    pub pool_bytes: u16,
    pub blob_name: u16,
    pub blob_header_bytes: u16,
    pub blob_frame_words: u16,
    pub blob_frame_complete: u16,
    pub blob_code: u16,
    pub compile_id: u16,
    pub deopt_handlers: [u16; 2],
    pub original_pc: u16,
    /// From a `Method` to its `ConstMethod`, and on to the name of its class.
    pub method_body: u16,
    pub body_pool: u16,
    pub body_name: u16,
    pub pool_class: u16,
    pub class_name: u16,
    pub symbol_hash: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Vm {
    /// The start and the end of all generated code, and of the interpreter within that.
    pub code: [u64; 2],
    pub interpreter: [u64; 2],
    /// Where Java code returns to the stub through which the virtual machine has called it. Zero if unknown.
    pub call_stub_return: u64,
    /// The lowest comes first. One that does not exist starts at the highest address.
    pub heaps: [CodeHeap; MAX_CODE_HEAPS],
    pub layout: Layout,
}

impl Attached for Vm {
    const TAG: u8 = tag::HOTSPOT;
}

/// What a [`RuntimeFrame`] of HotSpot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// `offset` is from the start of the code to the next instruction. It is 0 in a prologue or an epilogue.
    Compiled { blob: u64, compile_id: u32, offset: u32, is_caller: bool },
    /// See [`Vm::method_check`].
    Interpreted { method: u64, check: u64, bytecode: u16 },
    /// `name` is the address of a C string.
    Stub { name: u64 },
    /// The interpreter is between two methods.
    Interpreter,
    /// It stands for the frames of a virtual thread that are still in the heap.
    Frozen,
}

impl Frame {
    const KIND_SHIFT: u32 = 60;
    const OFFSET_BITS: u32 = 28;

    #[inline(always)]
    fn pack(self) -> RuntimeFrame {
        let (kind, address, rest): (u64, _, _) = match self {
            Self::Compiled { blob, compile_id, offset, is_caller } => {
                let offset = offset % (1 << Self::OFFSET_BITS);
                let kind = if is_caller { 5 } else { 0 };
                (kind, blob, u64::from(compile_id) << Self::OFFSET_BITS | u64::from(offset))
            }
            Self::Interpreted { method, check, bytecode } => {
                (1, method, check << 16 | u64::from(bytecode))
            }
            Self::Stub { name } => (2, name, 0),
            Self::Interpreter => (3, 1, 0),
            Self::Frozen => (4, 1, 0),
        };
        RuntimeFrame::new(tag::HOTSPOT, address, kind << Self::KIND_SHIFT | rest)
    }

    pub fn unpack(frame: &RuntimeFrame) -> Self {
        let (address, rest) = (frame.address(), frame.detail % (1 << Self::KIND_SHIFT));
        match frame.detail >> Self::KIND_SHIFT {
            kind @ (0 | 5) => Self::Compiled {
                is_caller: kind == 5,
                blob: address,
                compile_id: (rest >> Self::OFFSET_BITS) as u32,
                offset: rest as u32 % (1 << Self::OFFSET_BITS),
            },
            1 => Self::Interpreted { method: address, check: rest >> 16, bytecode: rest as u16 },
            2 => Self::Stub { name: address },
            3 => Self::Interpreter,
            _ => Self::Frozen,
        }
    }
}

/// Reads from a blob's header. That may lie in two blocks, so neighbouring blocks get different buffers.
#[inline(always)]
fn header_field<T: Pod>(blob: u64, offset: u16, heap: &impl Heap) -> T {
    let block = blob.wrapping_add(offset.into()) as usize / HEAP_BLOCK_BYTES;
    heap.buffered_field(block % HEADER_BUFFERS, blob, offset)
}

impl Vm {
    #[inline(always)]
    fn has_code_at(&self, address: u64) -> bool {
        self.code[0] <= address && address < self.code[1]
    }

    #[inline(always)]
    fn interprets_at(&self, address: u64) -> bool {
        self.interpreter[0] <= address && address < self.interpreter[1]
    }

    /// Compiled code is of one method. The interpreter's is shared, and its frames say what they run.
    #[inline(always)]
    pub(super) fn frame_key(&self, registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
        let address = registers.code_address;
        if !self.interprets_at(address) {
            return Some(digest([address]));
        }
        let mut key = address;
        for below in [arch::BYTECODE_SLOT, arch::METHOD_SLOT, arch::CALLER_SP_SLOT] {
            key = digest([key, stack.read(registers.frame_pointer().wrapping_sub(below))?]);
        }
        Some(key)
    }

    /// The blob that now holds this address.
    #[inline(always)]
    pub fn blob_at(&self, address: u64, heap: &impl Heap) -> Option<u64> {
        let [first, second, third] = &self.heaps;
        let last =
            |earlier, later: &CodeHeap| if address >= later.start { *later } else { earlier };
        let CodeHeap { start, segment_map } = last(last(*first, second), third);
        let bits = u32::from(self.layout.segment_bits);
        let mut segment = address.wrapping_sub(start).wrapping_shr(bits);
        for _ in 0..MAX_HOPS {
            match heap.buffered_field(SEGMENT_BUFFER, segment_map.wrapping_add(segment), 0) {
                0 => {
                    let block = start.wrapping_add(segment.wrapping_shl(bits));
                    return Some(block.wrapping_add(self.layout.block_bytes.into()));
                }
                FREE_SEGMENT => break,
                back => segment = segment.wrapping_sub(back.into()),
            }
        }
        None
    }

    /// The address of a part of a blob, which the field at `offset` gives.
    #[inline(always)]
    pub fn part(&self, blob: u64, offset: u16, heap: &impl Heap) -> u64 {
        let base = if self.layout.has_addresses == 0 { 0 } else { blob as u32 };
        blob.wrapping_add(header_field::<u32>(blob, offset, heap).wrapping_sub(base).into())
    }

    /// Tells a method from another that takes its memory once its class is unloaded. The virtual machine
    /// gives each name a random hash. It has 44 bits.
    #[inline(always)]
    pub fn method_check(&self, body: u64, heap: &impl Heap) -> u64 {
        let layout = &self.layout;
        let pool: u64 = heap.buffered_field(METHOD_BUFFER, body, layout.body_pool);
        let index: u16 = heap.buffered_field(METHOD_BUFFER, body, layout.body_name);
        let class_name = heap.field(heap.field(pool, layout.pool_class), layout.class_name);
        let name =
            heap.field::<u64>(pool.wrapping_add(8 * u64::from(index)), layout.pool_bytes) & !1;
        let hash = |symbol| u64::from(heap.field::<u16>(symbol, layout.symbol_hash));
        digest([body, class_name, name, hash(class_name) << 16 | hash(name)]) >> 20
    }

    #[inline(always)]
    pub(super) fn describe(
        &self,
        registers: &Registers,
        stack: &mut impl Memory,
        heap: &impl Heap,
    ) -> Option<Description> {
        let address = Some(registers.code_address).filter(|address| self.has_code_at(*address))?;
        if self.interprets_at(address) {
            return Some(self.interpreted(registers, stack, heap));
        }
        // Every thread has this frame, so it is worth knowing without a read.
        if !registers.is_innermost() && address.wrapping_add(1) == self.call_stub_return {
            return Some(Description::new(Frame::Stub { name: 0 }.pack(), Rule::GUESS));
        }
        let Some(blob) = self.blob_at(address, heap) else {
            return Some(Description::unnamed(Rule::NONE));
        };
        let header_bytes: u16 = header_field(blob, self.layout.blob_header_bytes, heap);
        Some(if header_bytes == self.layout.compiled_bytes {
            self.compiled(blob, registers, stack, heap)
        } else {
            self.stub(blob, registers, stack, heap)
        })
    }

    #[inline(always)]
    fn interpreted(
        &self,
        registers: &Registers,
        stack: &mut impl Memory,
        heap: &impl Heap,
    ) -> Description {
        let (sp, base) = (registers.sp(), registers.frame_pointer());
        if registers.is_innermost()
            && let Some((rule, caller_sp)) = arch::between_methods(self, registers, stack)
        {
            return Description { caller_sp, ..Description::new(Frame::Interpreter.pack(), rule) };
        }
        let mut slot = |below: u64| stack.read(base.wrapping_sub(below)).unwrap_or(0);
        let (caller_sp, method) = (slot(arch::CALLER_SP_SLOT), slot(arch::METHOD_SLOT));
        let body: u64 = heap.buffered_field(METHOD_BUFFER, method, self.layout.method_body);
        let bytecodes = body.wrapping_add(self.layout.body_bytes.into());
        let saved = slot(arch::BYTECODE_SLOT);
        let is_inside = |pointer: u64| pointer.wrapping_sub(bytecodes) <= u16::MAX.into();
        // A native method has no bytecodes.
        if base.wrapping_sub(sp) > MAX_FRAME_BYTES || body == 0 || !(saved == 0 || is_inside(saved))
        {
            return Description::new(Frame::Interpreter.pack(), Rule::NONE);
        }
        let current = arch::bytecode_pointer(registers);
        let pointer = if registers.is_innermost() && is_inside(current) { current } else { saved };
        let bytecode = pointer.wrapping_sub(bytecodes) as u16;
        let frame = Frame::Interpreted { method, check: self.method_check(body, heap), bytecode };
        Description {
            caller_sp,
            witness: method,
            ..Description::new(frame.pack(), Rule::FRAME_POINTER)
        }
    }

    #[inline(always)]
    fn compiled(
        &self,
        blob: u64,
        registers: &Registers,
        stack: &mut impl Memory,
        heap: &impl Heap,
    ) -> Description {
        let (layout, sp) = (&self.layout, registers.sp());
        let code = self.part(blob, layout.blob_code, heap);
        let frame_bytes = header_field::<i32>(blob, layout.blob_frame_words, heap).wrapping_mul(8);
        let (mut rule, mut next) =
            (arch::whole_frame(frame_bytes), registers.code_address.wrapping_add(1));
        let mut witness = 0;
        if registers.is_innermost() {
            let complete: i16 = header_field(blob, layout.blob_frame_complete, heap);
            let complete = code.wrapping_add_signed(complete.into());
            if let Some(partial) =
                arch::partial_frame(registers.code_address, complete, frame_bytes, heap)
            {
                (rule, next) = (partial, code);
            }
        } else {
            let [plain, of_handles] = layout.deopt_handlers;
            // Deoptimisation replaces the return address, and keeps the real one in the frame.
            if next == self.part(blob, plain, heap) || next == self.part(blob, of_handles, heap) {
                let slot: u32 = heap.field(blob, layout.original_pc);
                next = stack.read(sp.wrapping_add(slot.into())).unwrap_or(code);
            } else {
                witness = blob;
            }
        }
        // Only generated code calls a compiled method. Anything else means that the frame is not as thought.
        if !arch::return_address(rule, registers, stack)
            .is_some_and(|caller| self.has_code_at(caller))
        {
            (rule, witness) = (Rule::NONE, 0);
        }
        let (compile_id, offset) =
            (header_field(blob, layout.compile_id, heap), next.wrapping_sub(code) as u32);
        let frame =
            Frame::Compiled { blob, compile_id, offset, is_caller: !registers.is_innermost() };
        Description { witness, ..Description::new(frame.pack(), rule) }
    }

    /// A stub is shown only as the leaf. Elsewhere the function that it has called says more.
    #[inline(always)]
    fn stub(
        &self,
        blob: u64,
        registers: &Registers,
        stack: &mut impl Memory,
        heap: &impl Heap,
    ) -> Description {
        let frame_bytes =
            header_field::<i32>(blob, self.layout.blob_frame_words, heap).wrapping_mul(8);
        if registers.is_innermost() {
            let name = heap.field(blob, self.layout.blob_name);
            let rule =
                arch::innermost_stub(self, heap.read(name), frame_bytes, registers, stack, heap);
            return Description::new(Frame::Stub { name }.pack(), rule);
        }
        if frame_bytes > 0 {
            return Description::new(
                Frame::Stub { name: 0 }.pack(),
                arch::whole_frame(frame_bytes),
            );
        }
        // A virtual thread gets its frames back a few at a time, whenever it returns to a barrier.
        let is_barrier = !arch::follows_a_call(registers.code_address.wrapping_add(1), heap);
        let frame = if is_barrier { Frame::Frozen } else { Frame::Stub { name: 0 } };
        Description::new(frame.pack(), arch::stub_frame(registers, stack))
    }
}
