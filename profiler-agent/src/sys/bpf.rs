//! The `bpf` system call, for what aya does not offer. `linux/bpf.h` gives the layouts.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_link_info};

/// # Safety
/// `attributes` must be a prefix of `bpf_attr` for `command`, and each pointer in it must be valid.
pub(super) unsafe fn call<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the content, and the size is its own.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as i32, &raw mut *attributes, size_of::<T>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
/// As for [`call`], and the command must return a new descriptor.
pub(super) unsafe fn open<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Two 32-bit fields as one word.
fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn number(fd: &impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd() as u32
}

/// A program stays attached for as long as this lives.
#[derive(Debug)]
pub struct Link(OwnedFd);

/// Removing a probe waits for the kernel's readers to finish. These are removed together, so that the waits overlap.
#[derive(Default)]
pub struct Links(pub Vec<Link>);

impl Drop for Links {
    fn drop(&mut self) {
        const THREADS: usize = 32;
        let share = self.0.len().div_ceil(THREADS);
        std::thread::scope(|scope| {
            while !self.0.is_empty() {
                let some = self.0.split_off(self.0.len().saturating_sub(share));
                // If no thread can be had, they are dropped here.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(some));
            }
        });
    }
}

impl Link {
    /// # Safety
    /// `specific` must be the member of `link_create`'s union that goes with `kind`.
    unsafe fn create<const N: usize>(
        program: &OwnedFd,
        target: u32,
        kind: bpf_attach_type,
        specific: [u64; N],
    ) -> io::Result<Self> {
        let mut attributes = [pair(number(program), target), kind as u64, 0, 0, 0, 0, 0, 0];
        attributes[2..2 + N].copy_from_slice(&specific);
        // SAFETY: the caller vouches for the last part, and the rest holds no pointer.
        unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }.map(Self)
    }

    /// The link keeps the event open.
    pub(super) fn to_perf_event(program: &OwnedFd, event: File, cookie: u64) -> io::Result<Self> {
        // SAFETY: this kind takes a cookie.
        unsafe {
            Self::create(
                program,
                number(&event),
                bpf_attach_type::BPF_PERF_EVENT,
                [cookie, 0, 0, 0],
            )
        }
    }

    /// To the function or the tracepoint that the program was loaded for.
    pub fn to_own_target(
        program: &OwnedFd,
        kind: bpf_attach_type,
        cookie: u64,
    ) -> io::Result<Self> {
        // SAFETY: these kinds take a BTF id, here none, and a cookie.
        unsafe { Self::create(program, 0, kind, [0, cookie, 0, 0]) }
    }

    /// Attaches one program to many places, each given as an address and a cookie.
    pub(super) fn to_many(
        program: &OwnedFd,
        sites: &[(u64, u64)],
        on_return: bool,
    ) -> io::Result<Self> {
        let (addresses, cookies): (Vec<u64>, Vec<u64>) = sites.iter().copied().unzip();
        let specific = [
            pair(on_return.into(), sites.len() as u32),
            0,
            addresses.as_ptr() as u64,
            cookies.as_ptr() as u64,
        ];
        // SAFETY: this kind takes flags, a count, and arrays of that length.
        unsafe { Self::create(program, 0, bpf_attach_type::BPF_TRACE_KPROBE_MULTI, specific) }
    }

    /// To instructions of one file, each given as an offset and a cookie. Pid 0 is every process.
    pub(super) fn to_instructions(
        program: &OwnedFd,
        path: &std::ffi::CStr,
        sites: &[(u64, u64)],
        pid: u32,
    ) -> io::Result<Self> {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) = sites.iter().copied().unzip();
        let specific = [
            path.as_ptr() as u64,
            offsets.as_ptr() as u64,
            0,
            cookies.as_ptr() as u64,
            offsets.len() as u64,
            pid.into(),
        ];
        // SAFETY: this kind takes a C string, three arrays of which the second is optional, their length and a pid.
        unsafe { Self::create(program, 0, bpf_attach_type::BPF_TRACE_UPROBE_MULTI, specific) }
    }

    /// Calls that a link from [`Self::to_many`] had to skip. Linux 6.7 was the first to say.
    pub fn missed(&self) -> u64 {
        // SAFETY: the structure is plain data, and its pointers are then null.
        let mut info: bpf_link_info = unsafe { std::mem::zeroed() };
        let mut attributes =
            [pair(number(&self.0), size_of_val(&info) as u32), &raw mut info as u64];
        // SAFETY: the command takes a descriptor, a size and a buffer of that size. Any bytes are a valid count.
        unsafe {
            call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes)
                .map_or(0, |_| info.__bindgen_anon_1.kprobe_multi.missed)
        }
    }
}

/// Runs an iterator program over all of its objects.
pub fn iterate(program: &OwnedFd) -> io::Result<()> {
    // SAFETY: an iterator needs no further attributes, and the second command takes its link.
    let mut output = File::from(unsafe {
        let link = Link::create(program, 0, bpf_attach_type::BPF_TRACE_ITER, [0; 4])?;
        open(bpf_cmd::BPF_ITER_CREATE, &mut u64::from(number(&link.0)))?
    });
    io::copy(&mut output, &mut io::sink()).map(drop)
}
