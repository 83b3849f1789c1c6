//! Reads the memory of a profiled process, which may hold anything and may be gone.

use std::cell::{Cell, RefCell};

use bytemuck::Pod;
use profiler_common::runtimes::Heap;
use profiler_common::unwind::Memory;
use rustc_hash::FxHashMap;

use crate::blocking;
use crate::ids::{Pid, Tid};
use crate::sys::memory;

/// A read is charged its length and this much more, which is about what the system call costs.
const BYTES_PER_CALL: u64 = 1024;
/// What may be read from one process in a batch, so that no process can stall the others.
pub const ALLOWANCE: u64 = 64 << 20;
const MAX_C_STRING: usize = 256;
/// No page is smaller, so a block of this size is either all readable or not at all.
const BLOCK_BYTES: u64 = 4096;

/// Fills a buffer from an address, and says whether it could.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// Once its allowance is spent, each read fails. That ends any loop over pointers.
pub struct TargetMemory<'a> {
    read: Read<'a>,
    allowance: Cell<u64>,
}

impl<'a> TargetMemory<'a> {
    pub fn new(read: Read<'a>, allowance: u64) -> Self {
        Self { read, allowance: allowance.into() }
    }

    fn spend(&self, length: u64) -> bool {
        let left = self.allowance.get().checked_sub(length.saturating_add(BYTES_PER_CALL));
        self.allowance.set(left.unwrap_or(0));
        left.is_some()
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = self.spend(length).then(|| vec![0; length as usize])?;
        (self.read)(address, &mut bytes).then_some(bytes)
    }

    /// Unlike [`Heap::read`], this tells a failure from zeros.
    pub fn value<T: Pod>(&self, base: u64, offset: impl Into<u64>) -> Option<T> {
        let (mut value, address) = (T::zeroed(), base.wrapping_add(offset.into()));
        (self.spend(size_of::<T>() as u64)
            && (self.read)(address, bytemuck::bytes_of_mut(&mut value)))
        .then_some(value)
    }

    pub fn word(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.value(base, offset)
    }

    /// Up to `length` bytes, as far as they can be read.
    pub fn bytes_up_to(&self, address: u64, length: u64) -> Vec<u8> {
        let in_page = BLOCK_BYTES - address % BLOCK_BYTES;
        let shorter = || self.bytes(address, length.min(in_page));
        self.bytes(address, length).or_else(shorter).unwrap_or_default()
    }

    /// Gives `job` a view that reads each block only once. A later read may so get older bytes than an earlier one.
    pub fn by_blocks<T>(&self, job: impl FnOnce(&TargetMemory) -> T) -> T {
        let blocks = RefCell::new(FxHashMap::default());
        let read = |address: u64, into: &mut [u8]| {
            let (start, within) =
                (address - address % BLOCK_BYTES, (address % BLOCK_BYTES) as usize);
            let mut blocks = blocks.borrow_mut();
            let block = blocks.entry(start).or_insert_with(|| self.bytes(start, BLOCK_BYTES));
            match block.as_ref().and_then(|block| block.get(within..within + into.len())) {
                Some(part) => into.copy_from_slice(part),
                None => return self.spend(into.len() as u64) && (self.read)(address, into),
            }
            true
        };
        job(&TargetMemory::new(&read, self.allowance.get()))
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.bytes_up_to(address, MAX_C_STRING as u64);
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into())
    }
}

impl Heap for TargetMemory<'_> {
    const IS_LATE: bool = true;

    fn read<T: Pod>(&self, address: u64) -> T {
        self.value(address, 0u64).unwrap_or(T::zeroed())
    }
}

impl Memory for &TargetMemory<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.word(address, 0u64)
    }
}

/// Runs `job` on a spare thread, since reading can block, and takes what it reads from `allowance`.
pub fn inspect<T: Send + 'static>(
    (pid, tid): (Pid, Tid),
    allowance: &mut u64,
    job: impl FnOnce(&TargetMemory) -> T + Send + 'static,
) -> Option<T> {
    let given = Some(*allowance).filter(|given| *given > 0)?;
    let (result, left) = blocking::inspect(pid, move || {
        // Either thread may have ended.
        let read = |address, into: &mut [u8]| {
            [pid.first_thread(), tid].into_iter().any(|id| memory::read_process(id, address, into))
        };
        let memory = TargetMemory::new(&read, given);
        Some((job(&memory), memory.allowance.get()))
    })?;
    *allowance = left;
    Some(result)
}
