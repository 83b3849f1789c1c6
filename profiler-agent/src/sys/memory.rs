//! Files as memory, memory as a file, and the agent's own memory.

use std::fs::File;
use std::io::{self, Write};

use memmap2::Mmap;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use crate::ids::Tid;

/// Only for a worker process: if the file changes, the parse goes wrong or dies of SIGBUS.
pub fn map_in_worker(file: &File) -> io::Result<Mmap> {
    // SAFETY: the sandbox confines whatever comes of a change to the file.
    unsafe { Mmap::map(file) }
}

/// A copy of the vDSO, which is the same in every 64-bit process.
pub fn vdso_copy() -> io::Result<File> {
    // SAFETY: the call has no preconditions.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const libc::Elf64_Ehdr;
    // SAFETY: where the kernel gives an address, it is that of an ELF image that stays mapped.
    let header = unsafe { start.as_ref() }.ok_or(io::ErrorKind::NotFound)?;
    let length =
        header.e_shoff as usize + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC)?);
    // SAFETY: the whole image is mapped, and it ends with the section headers.
    file.write_all(unsafe { std::slice::from_raw_parts(start.cast(), length) })?;
    Ok(file)
}

/// Fills `into` from another process, and returns whether all of it could be read.
pub fn read_process(tid: Tid, address: u64, into: &mut [u8]) -> bool {
    let (length, pid) = (into.len(), nix::unistd::Pid::from_raw(tid.0 as i32));
    let remote = RemoteIoVec { base: address as usize, len: length };
    process_vm_readv(pid, &mut [io::IoSliceMut::new(into)], &[remote]) == Ok(length)
}

/// glibc raises both limits to the largest block that was ever freed. Each thread's heap then keeps
/// that much free memory at its end, where [`give_back`] does not reach.
pub fn keep_little_free() {
    // SAFETY: the calls have no preconditions.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Returns freed memory to the system. glibc would keep what a large query once took.
pub fn give_back() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

/// Takes the program's own code and constants out of memory. Much of them is used only at the start,
/// such as the BPF object, and the rest is mapped again as it is needed.
pub fn unmap_own_code() {
    // SAFETY: the kernel gives the address and the number of the program's headers, which stay mapped.
    let headers: &[libc::Elf64_Phdr] = unsafe {
        std::slice::from_raw_parts(
            libc::getauxval(libc::AT_PHDR) as _,
            libc::getauxval(libc::AT_PHNUM) as _,
        )
    };
    let Some(own) = headers.iter().find(|header| header.p_type == libc::PT_PHDR) else { return };
    let (bias, page) = (headers.as_ptr() as u64 - own.p_vaddr, rustix::param::page_size() as u64);
    for segment in
        headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
    {
        let start = (bias + segment.p_vaddr).next_multiple_of(page);
        let length =
            (bias + segment.p_vaddr + segment.p_filesz).saturating_sub(start) / page * page;
        // SAFETY: these pages are read-only parts of a file, so they read the same when they are mapped again.
        unsafe { libc::madvise(start as _, length as usize, libc::MADV_DONTNEED) };
    }
}
