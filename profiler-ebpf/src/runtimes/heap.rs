//! Reads a runtime's structures from the memory of the current process.

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;
use profiler_common::runtimes::{HEAP_BLOCK_BYTES, HEAP_BUFFERS, Heap};

use crate::maps::opaque;

/// Each read calls a helper.
pub struct UserHeap;

impl Heap for UserHeap {
    #[inline(always)]
    fn read<T: Pod>(&self, address: u64) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper checks the address and always fills the buffer, and any bytes are a valid `T`.
        unsafe {
            bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
            value.assume_init()
        }
    }
}

/// Keeps the blocks that were last read, because the helper's call costs far more than its copy.
#[repr(C)]
pub struct Buffers {
    starts: [Cell<u64>; HEAP_BUFFERS],
    blocks: [UnsafeCell<[u8; HEAP_BLOCK_BYTES]>; HEAP_BUFFERS],
}

// SAFETY: they are in a per-CPU map, in an entry that one program uses at a time.
unsafe impl Sync for Buffers {}

impl Buffers {
    /// Call this before each walk. No block starts at an odd address.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.starts.iter().for_each(|start| start.set(1));
    }
}

impl Heap for Buffers {
    #[inline(always)]
    fn read<T: Pod>(&self, address: u64) -> T {
        UserHeap.read(address)
    }

    #[inline(always)]
    fn buffered_field<T: Pod>(&self, buffer: usize, base: u64, offset: u16) -> T {
        let address = base.wrapping_add(offset.into());
        let within = opaque(&(address as usize)) % HEAP_BLOCK_BYTES;
        if within > HEAP_BLOCK_BYTES - size_of::<T>() {
            return self.read(address);
        }
        let start = address & !(HEAP_BLOCK_BYTES as u64 - 1);
        let block = self.blocks[buffer % HEAP_BUFFERS].get().cast::<u8>();
        // SAFETY: nothing else refers to the block meanwhile. The helper always fills it, the value ends
        // within it, and BPF may load from a map at any alignment on both architectures.
        unsafe {
            if self.starts[buffer % HEAP_BUFFERS].replace(start) != start {
                bpf_probe_read_user(block.cast(), HEAP_BLOCK_BYTES as u32, start as _);
            }
            block.add(within).cast::<T>().read_volatile()
        }
    }
}
