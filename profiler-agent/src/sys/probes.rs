//! The kernel's ways to run a program when a function is called.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::bpf_attach_type::{BPF_TRACE_FENTRY, BPF_TRACE_FEXIT};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use perf_event_open_sys::bindings::perf_event_attr;

use super::bpf::Link;
use super::loader::{Loader, Role};
use super::perf;
use crate::ids::FileOffset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Entry,
    Return,
}

/// `kprobe` or `uprobe`. `None` if the kernel is built without.
pub fn event_source(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// `name` is a symbol or a path, and may be null.
fn open_probe(
    source: &str,
    edge: Edge,
    name: *const libc::c_char,
    place: u64,
    pid: Option<u32>,
) -> io::Result<File> {
    let type_ = event_source(source).ok_or(io::ErrorKind::Unsupported)?;
    let mut attributes =
        perf_event_attr { size: size_of::<perf_event_attr>() as u32, type_, ..Default::default() };
    attributes.config = (edge == Edge::Return).into();
    attributes.__bindgen_anon_3.config1 = name as u64;
    attributes.__bindgen_anon_4.config2 = place;
    // The program runs on every CPU, whichever the event is opened on.
    perf::open(&mut attributes, pid, pid.is_none().then_some(0))
}

/// Attaches by address, since a name may occur twice.
pub fn kprobe(program: &OwnedFd, address: u64, edge: Edge, cookie: u64) -> io::Result<Link> {
    Link::to_perf_event(
        program,
        open_probe("kprobe", edge, std::ptr::null(), address, None)?,
        cookie,
    )
}

pub fn kprobe_by_name(program: &OwnedFd, name: &str) -> io::Result<Link> {
    Link::to_perf_event(
        program,
        open_probe("kprobe", Edge::Entry, CString::new(name)?.as_ptr(), 0, None)?,
        0,
    )
}

/// A program that is loaded for uprobes, in the quicker of the two ways that this kernel has.
pub struct UprobeProgram {
    program: OwnedFd,
    /// Whether it attaches with uprobe_multi, which has no perf event on the way to the program.
    is_multi: bool,
}

impl UprobeProgram {
    pub fn load(loader: &Loader, name: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            event_source("uprobe").is_some(),
            "this kernel is built without uprobes; use one with CONFIG_UPROBE_EVENTS=y"
        );
        Ok(match loader.try_load(name, Role::ManyUprobes).ok().filter(has_uprobe_multi) {
            Some(program) => Self { program, is_multi: true },
            None => Self { program: loader.load(name)?, is_multi: false },
        })
    }

    /// Attaches to each offset with its cookie, in their order. With a pid, no other process is touched.
    pub fn attach(
        &self,
        path: &Path,
        sites: &[(FileOffset, u64)],
        pid: Option<u32>,
    ) -> io::Result<Vec<Link>> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let sites = sites.iter().map(|(offset, cookie)| (offset.0, *cookie));
        if self.is_multi {
            let sites = Vec::from_iter(sites);
            return Ok(vec![Link::to_instructions(
                &self.program,
                &path,
                &sites,
                pid.unwrap_or(0),
            )?]);
        }
        let attach = |(offset, cookie)| {
            let event = open_probe("uprobe", Edge::Entry, path.as_ptr(), offset, pid)?;
            Link::to_perf_event(&self.program, event, cookie)
        };
        sites.map(attach).collect()
    }
}

/// At first the pid of uprobe_multi meant one thread. The kernels that have this mended also refuse a
/// negative pid, before they find that the path is no file.
fn has_uprobe_multi(program: &OwnedFd) -> bool {
    let error = |pid| Link::to_instructions(program, c"/", &[(0, 0)], pid).err()?.raw_os_error();
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

/// From (address, cookie). It fails as a whole if any function cannot be traced.
pub fn many_kprobes(program: &OwnedFd, sites: &[(u64, u64)], edge: Edge) -> io::Result<Link> {
    Link::to_many(program, sites, edge == Edge::Return)
}

pub fn load_for_trampoline(loader: &Loader, btf_id: u32, edge: Edge) -> io::Result<OwnedFd> {
    match edge {
        Edge::Entry => {
            loader.try_load("enter_by_trampoline", Role::Tracing(BPF_TRACE_FENTRY, btf_id))
        }
        Edge::Return => {
            loader.try_load("leave_by_trampoline", Role::Tracing(BPF_TRACE_FEXIT, btf_id))
        }
    }
}

pub fn trampoline(loader: &Loader, btf_id: u32, edge: Edge, cookie: u64) -> io::Result<Link> {
    let kind = if edge == Edge::Entry { BPF_TRACE_FENTRY } else { BPF_TRACE_FEXIT };
    Link::to_own_target(&load_for_trampoline(loader, btf_id, edge)?, kind, cookie)
}

/// ftrace's list of the functions that it can trace.
pub fn traceable_functions() -> Option<File> {
    const NAME: &str = "available_filter_functions";
    let unmounted = || {
        openat(private_tracefs()?.as_fd(), NAME, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
            .ok()
    };
    File::open(Path::new("/sys/kernel/tracing").join(NAME))
        .ok()
        .or_else(|| unmounted().map(File::from))
}

/// A mount that is attached nowhere, and goes when it is closed.
fn private_tracefs() -> Option<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    const CREATE: u32 = 6;
    // SAFETY: a result that is not negative is a new descriptor.
    let owned = |fd: i64| (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) });
    // SAFETY: the call takes a C string and flags.
    let context =
        owned(unsafe { libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC) })?;
    let context = std::os::fd::AsRawFd::as_raw_fd(&context);
    // SAFETY: neither call takes a pointer here. If the first fails, so does the second.
    owned(unsafe {
        libc::syscall(libc::SYS_fsconfig, context, CREATE, 0usize, 0usize, 0);
        libc::syscall(libc::SYS_fsmount, context, CLOSE_ON_EXEC, 0)
    })
}
