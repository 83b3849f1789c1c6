//! Loads the BPF programs, through aya wherever it can.
//!
//! aya has no kprobe_multi or uprobe_multi, and binds a tracing program to one function. It also
//! needs all of the kernel's types in memory to find the one id that a tracing program is loaded
//! for. Programs of those kinds are loaded with the system call, against the maps that aya has made.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{Program, ProgramError, RawTracePoint};
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_attr__bindgen_ty_4, bpf_cmd, bpf_prog_type};

use super::bpf;
use super::checks::LOCKDOWN_REMEDY;

const LOG_BYTES: usize = 4 << 20;

/// The kinds of program that aya does not load.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    ManyKprobes,
    ManyUprobes,
    /// A tracing program, with the BTF id of the function that it attaches to.
    Tracing(bpf_attach_type, u32),
}

/// A program for a raw tracepoint, which is loaded. It can be attached while the loader lives.
pub struct Tracepoint {
    ebpf: Weak<Mutex<Ebpf>>,
    program: &'static str,
    event: &'static str,
}

/// The program stays attached for as long as this lives.
pub type TracepointLink = RawTracePointLink;

impl Tracepoint {
    pub fn attach(&self) -> Result<TracepointLink> {
        let ebpf = self.ebpf.upgrade().context("the loader has gone")?;
        let mut ebpf = crate::lock(&ebpf);
        let program: &mut RawTracePoint =
            ebpf.program_mut(self.program).context("it was loaded")?.try_into()?;
        let link = program.attach(self.event)?;
        Ok(program.take_link(link)?)
    }
}

pub struct Loader {
    ebpf: Arc<Mutex<Ebpf>>,
    object: Object,
    btf: OwnedFd,
    pub(super) maps: HashMap<String, OwnedFd>,
}

impl Loader {
    pub(super) fn new(ebpf: Ebpf, bytes: &[u8], maps: HashMap<String, OwnedFd>) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features()
            .btf()
            .context("the kernel takes no BTF; it takes Linux 6.1 or later")?;
        let types = object
            .fixup_and_sanitize_btf(features)?
            .context("the BPF object has no BTF")?
            .to_bytes();
        // SAFETY: the command takes the data, a log buffer (here none), and the data's size.
        let btf = unsafe {
            bpf::open(bpf_cmd::BPF_BTF_LOAD, &mut [types.as_ptr() as u64, 0, types.len() as u64])
        }?;
        let code_sections = object.functions.keys().map(|(section, _)| *section).collect();
        let definitions = std::mem::take(&mut object.maps);
        let created = definitions
            .iter()
            .filter_map(|(name, map)| Some((name.as_str(), maps.get(name)?.as_raw_fd(), map)));
        object.relocate_maps(created, &code_sections)?;
        object.relocate_calls(&code_sections)?;
        Ok(Self { ebpf: Arc::new(ebpf.into()), object, btf, maps })
    }

    /// Frees the two parsed copies of the object, which take some megabytes. The descriptors of the
    /// maps and programs are what shows their cost in `/proc`.
    pub fn into_descriptors(self) -> Vec<OwnedFd> {
        let ebpf = crate::lock(&self.ebpf);
        let programs = ebpf
            .programs()
            .filter_map(|(_, program)| program.fd().ok()?.as_fd().try_clone_to_owned().ok());
        programs.chain(self.maps.into_values()).collect()
    }

    /// Loads the program as the kind that its section names. The error says why it did not load.
    pub fn load(&self, name: &str) -> Result<OwnedFd> {
        let mut ebpf = crate::lock(&self.ebpf);
        let program = ebpf
            .program_mut(name)
            .with_context(|| format!("the BPF object has no program {name}"))?;
        let loaded = match &mut *program {
            Program::PerfEvent(program) => program.load(),
            Program::RawTracePoint(program) => program.load(),
            Program::KProbe(program) => program.load(),
            _ => anyhow::bail!("the BPF program {name} needs a role"),
        };
        match loaded {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => {
                Ok(program.fd()?.as_fd().try_clone_to_owned()?)
            }
            Err(ProgramError::LoadError { io_error, verifier_log }) => {
                Err(refusal(name, &io_error, &verifier_log.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn load_tracepoint(
        &self,
        program: &'static str,
        event: &'static str,
    ) -> Result<Tracepoint> {
        self.load(program).map(|_| Tracepoint { ebpf: Arc::downgrade(&self.ebpf), program, event })
    }

    /// For a program that must load. The error says why it did not.
    pub fn load_as(&self, name: &str, role: Role) -> Result<OwnedFd> {
        self.try_load(name, role).map_err(|error| {
            let mut log = vec![0; LOG_BYTES];
            let _ = self.load_with_log(name, role, &mut log);
            refusal(name, &error, String::from_utf8_lossy(&log).trim_end_matches('\0'))
        })
    }

    pub fn try_load(&self, name: &str, role: Role) -> io::Result<OwnedFd> {
        self.load_with_log(name, role, &mut [])
    }

    fn load_with_log(&self, name: &str, role: Role, log: &mut [u8]) -> io::Result<OwnedFd> {
        use bpf_prog_type::*;
        let program = self.object.programs.get(name).ok_or(io::ErrorKind::NotFound)?;
        let function = &self.object.functions[&program.function_key()];
        let (kind, attach_type, target) = match role {
            Role::ManyKprobes => {
                (BPF_PROG_TYPE_KPROBE, bpf_attach_type::BPF_TRACE_KPROBE_MULTI as u32, 0)
            }
            Role::ManyUprobes => {
                (BPF_PROG_TYPE_KPROBE, bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32, 0)
            }
            Role::Tracing(attach_type, function) => {
                (BPF_PROG_TYPE_TRACING, attach_type as u32, function)
            }
        };
        let functions = function.func_info.func_info_bytes();
        // SAFETY: the structure is plain data, for which zero means "none".
        let mut attributes: bpf_attr__bindgen_ty_4 = unsafe { std::mem::zeroed() };
        (attributes.prog_type, attributes.expected_attach_type, attributes.attach_btf_id) =
            (kind as u32, attach_type, target);
        (attributes.insns, attributes.insn_cnt) =
            (function.instructions.as_ptr() as u64, function.instructions.len() as u32);
        (attributes.func_info, attributes.func_info_cnt) =
            (functions.as_ptr() as u64, function.func_info.func_info.len() as u32);
        attributes.func_info_rec_size = function.func_info_rec_size as u32;
        (attributes.license, attributes.prog_btf_fd) =
            (program.license.as_ptr() as u64, self.btf.as_raw_fd() as u32);
        attributes
            .prog_name
            .iter_mut()
            .take(15)
            .zip(name.bytes())
            .for_each(|(into, byte)| *into = byte as _);
        if !log.is_empty() {
            (attributes.log_level, attributes.log_buf, attributes.log_size) =
                (1, log.as_mut_ptr() as u64, log.len() as u32);
        }
        // SAFETY: each pointer is to data of the stated size that outlives the call.
        unsafe { bpf::open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
    }
}

fn refusal(name: &str, error: &io::Error, log: &str) -> anyhow::Error {
    tracing::debug!("the verifier's log:\n{log}");
    let reason = log.lines().rev().find(|line| !line.starts_with("processed ")).unwrap_or_default();
    // Lockdown hides these helpers. Without securityfs, nothing else gives it away.
    let is_hidden = ["unknown func bpf_probe_read", "cannot use helper bpf_probe_read"];
    if is_hidden.iter().any(|text| reason.contains(text)) {
        return anyhow!(
            "the kernel does not let BPF read its memory ({reason}), as under lockdown in confidentiality mode; {LOCKDOWN_REMEDY}"
        );
    }
    anyhow!(
        "the kernel refused the BPF program {name}: {error} {reason}; it takes Linux 6.1 or later, with BPF tracing allowed"
    )
}
