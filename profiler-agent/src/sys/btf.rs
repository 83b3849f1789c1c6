//! Finds struct members and functions in the running kernel's BTF.
//!
//! Rust emits no CO-RE relocations and aya hides members. A general BTF library would build all
//! 150,000 types to answer a dozen questions, so this only notes where each type starts.

use std::collections::HashMap;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use profiler_common::settings::KernelOffsets;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
/// Typedefs, qualifiers and type tags, which only wrap another type.
const WRAPPERS: [u32; 5] = [8, 9, 10, 11, 18];

fn with_btf<T>(ask: impl FnOnce(&Btf) -> Result<T>) -> Result<T> {
    let bytes = std::fs::read(PATH).with_context(|| format!("cannot read {PATH}"))?;
    ask(&Btf::parse(&bytes).with_context(|| format!("cannot parse {PATH}"))?)
}

/// What every run needs to know, so that the BTF is read once.
#[derive(Clone, Copy)]
pub struct Facts {
    pub offsets: KernelOffsets,
    /// The type that describes a tracepoint's arguments, if the kernel has that tracepoint.
    pub sched_switch: Option<u32>,
    pub sched_exit: Option<u32>,
    pub sched_waking: Option<u32>,
    /// The function that describes the iterator over tasks.
    pub task_iterator: Option<u32>,
}

pub fn facts() -> Result<Facts> {
    static FACTS: OnceLock<Facts> = OnceLock::new();
    if let Some(facts) = FACTS.get() {
        return Ok(*facts);
    }
    with_btf(|btf| {
        let facts = Facts {
            offsets: offsets(btf)?,
            sched_switch: btf.id(TYPEDEF, "btf_trace_sched_switch"),
            sched_exit: btf.id(TYPEDEF, "btf_trace_sched_exit_tp"),
            sched_waking: btf.id(TYPEDEF, "btf_trace_sched_waking"),
            task_iterator: btf.id(FUNCTION, "bpf_iter_task"),
        };
        Ok(*FACTS.get_or_init(|| facts))
    })
}

/// The type id of each function that the kernel describes.
pub fn function_ids(names: &[&str]) -> Result<Vec<Option<u32>>> {
    with_btf(|btf| {
        let functions = (1..).zip(&btf.starts).filter(|(_, start)| btf.kind(**start) == FUNCTION);
        let ids: HashMap<_, _> = functions.map(|(id, start)| (btf.name(*start), id)).collect();
        Ok(names.iter().map(|name| ids.get(name.as_bytes()).copied()).collect())
    })
}

fn offsets(btf: &Btf) -> Result<KernelOffsets> {
    let byte = |path| btf.bit_offset(path).map(|bits| bits / 8);
    let [task_group_queue, group_queue_cpu_queue, cpu_queue_clock] =
        match ["task_struct.se.cfs_rq", "cfs_rq.rq", "rq.clock"].map(byte) {
            [Ok(first), Ok(second), Ok(third)] => [first, second, third],
            _ => [0; 3],
        };
    Ok(KernelOffsets {
        task_flags: byte("task_struct.flags")?,
        task_mm: byte("task_struct.mm")?,
        task_tid: byte("task_struct.pid")?,
        task_leader: byte("task_struct.group_leader")?,
        task_start_time: byte("task_struct.start_boottime")?,
        task_exec_count: byte("task_struct.self_exec_id")?,
        task_in_execve_bit: btf.bit_offset("task_struct.in_execve")?,
        task_thread_pid: byte("task_struct.thread_pid")?,
        task_thread_pointer: byte(crate::arch::THREAD_POINTER_MEMBER)?,
        task_altstack: byte("task_struct.sas_ss_sp")?,
        task_altstack_size: byte("task_struct.sas_ss_size")?,
        mm_start_stack: byte("mm_struct.start_stack")?,
        pid_level: byte("pid.level")?,
        pid_numbers: byte("pid.numbers")?,
        pid_namespace_inode: byte("pid_namespace.ns.inum")?,
        task_comm: byte("task_struct.comm")?,
        task_state: byte("task_struct.__state")?,
        task_on_cpu: byte("task_struct.on_cpu")?,
        task_created_at: byte("task_struct.start_time")?,
        task_runtime: byte("task_struct.se.sum_exec_runtime")?,
        task_run_delay: byte("task_struct.sched_info.run_delay").unwrap_or(0),
        task_cgroups: byte("task_struct.cgroups")?,
        css_set_cgroup: byte("css_set.dfl_cgrp")?,
        cgroup_node: byte("cgroup.kn")?,
        kernfs_node_id: byte("kernfs_node.id")?,
        task_kernel_stack: byte("task_struct.stack")?,
        task_voluntary_switches: byte("task_struct.nvcsw")?,
        task_involuntary_switches: byte("task_struct.nivcsw")?,
        binprm_file: byte("linux_binprm.file")?,
        file_inode: byte("file.f_inode")?,
        task_cpu: byte("task_struct.thread_info.cpu")?,
        task_reads: byte("task_struct.ioac.syscr").unwrap_or(0),
        task_writes: byte("task_struct.ioac.syscw").unwrap_or(0),
        task_group: byte("task_struct.sched_task_group").unwrap_or(0),
        group_parent: byte("task_group.parent").unwrap_or(0),
        group_throttled_time: byte("task_group.cfs_bandwidth.throttled_time").unwrap_or(0),
        task_signal: byte("task_struct.signal")?,
        signal_live_threads: byte("signal_struct.live")?,
        signal_exit_code: byte("signal_struct.group_exit_code")?,
        signal_oom_mm: byte("signal_struct.oom_mm")?,
        signal_peak_pages: byte("signal_struct.maxrss")?,
        task_group_queue,
        group_queue_cpu_queue,
        cpu_queue_clock,
    })
}

struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// For each type id from 1, its position in `types`, in words.
    starts: Vec<u32>,
    /// Those of the structs.
    structs: Vec<u32>,
}

fn word(bytes: &[u8], position: u32) -> u32 {
    bytes.as_chunks().0.get(position as usize).map_or(0, |word| u32::from_ne_bytes(*word))
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(word(bytes, 0) & 0xffff == MAGIC, "it is not BTF");
        let section = |field| {
            let start = word(bytes, 1) as usize + word(bytes, field) as usize;
            bytes.get(start..start + word(bytes, field + 1) as usize).context("it is cut short")
        };
        let mut btf = Self {
            types: section(2)?,
            strings: section(4)?,
            starts: Vec::new(),
            structs: Vec::new(),
        };
        let mut start = 0;
        while (start as usize) < btf.types.len() / 4 {
            btf.starts.push(start);
            btf.structs.extend((btf.kind(start) == STRUCT).then_some(start));
            start += 3 + match btf.kind(start) {
                1 | 14 | 17 => 1,
                3 => 3,
                STRUCT | UNION | 15 | 19 => 3 * btf.length(start),
                6 | 13 => 2 * btf.length(start),
                2 | 7..=12 | 16 | 18 => 0,
                kind => anyhow::bail!("it has a type of unknown kind {kind}"),
            };
        }
        Ok(btf)
    }

    fn kind(&self, start: u32) -> u32 {
        word(self.types, start + 1) >> 24 & 0x1f
    }

    fn length(&self, start: u32) -> u32 {
        word(self.types, start + 1) & 0xffff
    }

    /// Types and members both start with their name.
    fn name(&self, start: u32) -> &'a [u8] {
        let text = self.strings.get(word(self.types, start) as usize..).unwrap_or_default();
        std::ffi::CStr::from_bytes_until_nul(text).unwrap_or_default().to_bytes()
    }

    fn is_named(&self, start: u32, name: &str) -> bool {
        let text = self.strings.get(word(self.types, start) as usize..).unwrap_or_default();
        text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes())
    }

    fn id(&self, kind: u32, name: &str) -> Option<u32> {
        let is_it = |start: &u32| self.kind(*start) == kind && self.is_named(*start, name);
        Some(self.starts.iter().position(is_it)? as u32 + 1)
    }

    fn unwrapped(&self, id: u32) -> Option<u32> {
        let start = *self.starts.get(id.checked_sub(1)? as usize)?;
        if WRAPPERS.contains(&self.kind(start)) {
            self.unwrapped(word(self.types, start + 2))
        } else {
            Some(start)
        }
    }

    /// The member's offset in bits, and its type. Anonymous structs and unions are searched too.
    fn member(&self, start: u32, name: &str) -> Option<(u32, u32)> {
        if ![STRUCT, UNION].contains(&self.kind(start)) {
            return None;
        }
        (0..self.length(start)).map(|index| start + 3 + 3 * index).find_map(|member| {
            // The top byte may hold the width of a bit field.
            let offset = word(self.types, member + 2) & 0xff_ffff;
            let inner = self.unwrapped(word(self.types, member + 1))?;
            if self.is_named(member, "") {
                return self.member(inner, name).map(|(within, found)| (offset + within, found));
            }
            self.is_named(member, name).then_some((offset, inner))
        })
    }

    /// Returns the offset of a member, given as a path like `task_struct.mm`.
    fn bit_offset(&self, path: &str) -> Result<u32> {
        let (name, members) = path.split_once('.').context("a path needs a member")?;
        let is_it = |start: &&u32| self.is_named(**start, name);
        let follow = |start: &u32| {
            members.split('.').try_fold((0, *start), |(offset, start), member| {
                self.member(start, member).map(|(within, inner)| (offset + within, inner))
            })
        };
        let found = self.structs.iter().filter(is_it).find_map(follow);
        Ok(found.with_context(|| format!("this kernel is not supported: it has no {path}"))?.0)
    }
}
