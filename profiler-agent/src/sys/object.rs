//! The compiled BPF programs, which are part of the executable.

pub static BYTES: &[u8] = aya::include_bytes_aligned!(env!("BPF_OBJECT"));

/// Takes their two megabytes out of memory once they are loaded. A later load maps them anew.
pub fn unmap() {
    let page = rustix::param::page_size();
    let whole = &BYTES[BYTES.as_ptr().align_offset(page)..];
    let (start, length) = (whole.as_ptr().cast_mut().cast(), whole.len() / page * page);
    // SAFETY: these pages are read-only parts of a file, so they read the same when they are mapped again.
    unsafe { libc::madvise(start, length, libc::MADV_DONTNEED) };
}
