//! Where one running virtual machine keeps things.

use profiler_common::runtimes::hotspot::{CodeHeap, Layout, MAX_CODE_HEAPS, Vm};

use super::debug_info::DebugInfoLayout;
use super::loaders::Loaders;
use super::methods::MethodLayout;
use super::numbers::Encoding;
use super::structures::Structures;
use crate::runtimes::memory::TargetMemory;

pub struct Jvm {
    pub vm: Vm,
    pub methods: MethodLayout,
    pub debug_info: DebugInfoLayout,
    pub loaders: Loaders,
    pub encoding: Encoding,
}

fn static_word(structures: &Structures, name: &str, memory: &TargetMemory) -> Option<u64> {
    memory.word(structures.address(name)?, 0u64)
}

/// It is all zeros early in the start. Java 8 gives the version of HotSpot, which is 25, so that is mended.
pub fn version(structures: &Structures, memory: &TargetMemory) -> [u32; 3] {
    let part = |name| {
        memory.value(structures.address(&format!("Abstract_VM_Version::_vm_{name}_version"))?, 0u64)
    };
    let [major, minor, security] = ["major", "minor", "security"].map(part);
    match security {
        Some(security) => [major.unwrap_or(0), minor.unwrap_or(0), security],
        None => [major.map_or(0, |_| 8), 0, minor.unwrap_or(0)],
    }
}

/// The interpreter is made after the code heaps.
pub fn is_starting(structures: &Structures, memory: &TargetMemory) -> bool {
    let address = structures.address("AbstractInterpreter::_code");
    address.is_some_and(|address| memory.word(address, 0u64).unwrap_or(0) == 0)
}

impl Jvm {
    pub fn new(structures: &Structures, major: u32, memory: &TargetMemory) -> Option<Self> {
        let global = |name| static_word(structures, name, memory);
        let queue = global("AbstractInterpreter::_code")?;
        let interpreter = memory.word(queue, structures.offset("StubQueue::_stub_buffer")?)?;
        let length: u32 = memory.value(queue, structures.offset("StubQueue::_buffer_limit")?)?;
        let (heaps, segment_bits) = code_heaps(structures, global("CodeCache::_heaps")?, memory)?;
        let vm = Vm {
            code: [global("CodeCache::_low_bound")?, global("CodeCache::_high_bound")?],
            interpreter: [interpreter, interpreter.checked_add(length.into())?],
            call_stub_return: global("StubRoutines::_call_stub_return_address").unwrap_or(0),
            heaps,
            layout: layout(structures, segment_bits)?,
        };
        Some(Self {
            vm,
            methods: MethodLayout::new(structures)?,
            debug_info: DebugInfoLayout::new(structures)?,
            loaders: Loaders::new(structures)?,
            encoding: if major >= 20 { Encoding::WithoutZero } else { Encoding::AllBytes },
        })
    }
}

fn code_heaps(
    structures: &Structures,
    array: u64,
    memory: &TargetMemory,
) -> Option<([CodeHeap; MAX_CODE_HEAPS], u8)> {
    let count: u32 = memory.value(
        array,
        structures.any(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?,
    )?;
    let elements = memory.word(array, structures.offset("GrowableArray<int>::_data")?)?;
    let low = structures.offset("VirtualSpace::_low_boundary")?;
    let (mut heaps, mut bits) =
        ([CodeHeap { start: u64::MAX, segment_map: 0 }; MAX_CODE_HEAPS], None);
    for (index, found) in (0u64..).zip(heaps.get_mut(..count as usize)?) {
        let heap = memory.word(elements, 8 * index)?;
        let space = |name| memory.word(heap.wrapping_add(low.into()), structures.offset(name)?);
        *found = CodeHeap {
            start: space("CodeHeap::_memory")?,
            segment_map: space("CodeHeap::_segmap")?,
        };
        bits = memory.value(heap, structures.offset("CodeHeap::_log2_segment_size")?);
    }
    heaps.sort_by_key(|heap| heap.start);
    Some((heaps, bits.filter(|bits| *bits < 16)?))
}

fn layout(structures: &Structures, segment_bits: u8) -> Option<Layout> {
    let offset = |name| structures.offset(name);
    let has_addresses = offset("CodeBlob::_code_begin").is_some();
    let [code, plain, of_handles] = if has_addresses {
        [
            "CodeBlob::_code_begin",
            "CompiledMethod::_deopt_handler_begin",
            "CompiledMethod::_deopt_mh_handler_begin",
        ]
    } else {
        [
            "CodeBlob::_code_offset",
            "nmethod::_deopt_handler_offset",
            "nmethod::_deopt_mh_handler_offset",
        ]
    };
    // The hash is the upper half of its word.
    let shared_hash = || offset("Symbol::_hash_and_refcount")?.checked_add(2);
    Some(Layout {
        segment_bits,
        block_bytes: offset("HeapBlock")?,
        compiled_bytes: offset("nmethod")?,
        body_bytes: offset("ConstMethod")?,
        pool_bytes: offset("ConstantPool")?,
        has_addresses: has_addresses.into(),
        blob_name: offset("CodeBlob::_name")?,
        blob_header_bytes: offset("CodeBlob::_header_size")?,
        blob_frame_words: offset("CodeBlob::_frame_size")?,
        blob_frame_complete: offset("CodeBlob::_frame_complete_offset")?,
        blob_code: offset(code)?,
        compile_id: offset("nmethod::_compile_id")?,
        deopt_handlers: [offset(plain)?, structures.any(&[of_handles, plain])?],
        original_pc: offset("nmethod::_orig_pc_offset")?,
        method_body: offset("Method::_constMethod")?,
        body_pool: offset("ConstMethod::_constants")?,
        body_name: offset("ConstMethod::_name_index")?,
        pool_class: offset("ConstantPool::_pool_holder")?,
        class_name: offset("Klass::_name")?,
        symbol_hash: offset("Symbol::_identity_hash").or_else(shared_hash)?,
    })
}
