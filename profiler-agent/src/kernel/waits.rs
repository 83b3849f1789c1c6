//! Attaches the programs that follow threads on and off the CPU.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use aya_obj::generated::bpf_attach_type::{BPF_TRACE_ITER, BPF_TRACE_RAW_TP};
use profiler_common::settings::Control;

use super::bpf::{self, Link};
use super::loader::{Loader, Role};
use super::{Map, Monotonic, btf, kallsyms, probes};

pub fn follow_threads(loader: &Loader) -> Result<Vec<Link>> {
    let switch = btf::tracepoint_id("sched_switch")
        .context("the kernel has no sched_switch tracepoint; use one with CONFIG_TRACEPOINTS=y")?;
    Ok(vec![
        Link::to_tracepoint(&loader.load("on_exit", Role::Tracepoint)?, c"sched_process_exit")?,
        Link::to_own_target(
            &loader.load("on_switch", Role::Tracing(BPF_TRACE_RAW_TP, switch))?,
            BPF_TRACE_RAW_TP,
            0,
        )?,
    ])
}

/// Whether the kernel has a place to run a program in a thread that has just regained the CPU.
pub fn can_record() -> bool {
    probes::event_source("kprobe").is_some() || btf::tracepoint_id("sched_exit_tp").is_some()
}

pub const CANNOT_RECORD: &str = "waits cannot be recorded, because the kernel has neither kprobes nor the sched_exit_tp tracepoint";
pub const KERNEL_FOR_WAITS: &str = "use one built with CONFIG_KPROBES=y, or Linux 6.16 or later";

pub struct Waits {
    control: Map<u32, Control>,
    /// Sends the waits that are not over.
    each_task: Option<OwnedFd>,
    _links: Vec<Link>,
}

impl Waits {
    pub fn attach(loader: &Loader, with_unfinished: bool) -> Result<Self> {
        let each_task = with_unfinished.then(|| {
            let id = btf::function_ids(&["bpf_iter_task"])?[0]
                .context("the kernel has no task iterator")?;
            loader.load("on_each_task", Role::Tracing(BPF_TRACE_ITER, id))
        });
        let mut links = vec![on_resume(loader)?];
        links.extend(follow_threads(loader)?);
        Ok(Self {
            control: Map::named(loader, "CONTROL")?,
            each_task: each_task.transpose()?,
            _links: links,
        })
    }

    /// No wait is reported to have begun before this.
    pub fn begin(&self, now: Monotonic) -> Result<()> {
        Ok(self.control.insert(&0, &Control { waits_from: now.0, missed_a_thread: 0 })?)
    }

    pub fn end(&self) -> Result<()> {
        self.each_task
            .iter()
            .try_for_each(bpf::iterate)
            .context("cannot list the threads that are still waiting")?;
        self.begin(Monotonic(0))
    }
}

fn on_resume(loader: &Loader) -> Result<Link> {
    if btf::tracepoint_id("sched_exit_tp").is_some() {
        return Ok(Link::to_tracepoint(
            &loader.load("on_resume", Role::Tracepoint)?,
            c"sched_exit_tp",
        )?);
    }
    anyhow::ensure!(can_record(), "{CANNOT_RECORD}; {KERNEL_FOR_WAITS}");
    let program = loader.load("on_resume", Role::Probe)?;
    // gcc nearly always renames it like this, and finding out takes a pass over all symbols.
    probes::kprobe_by_name(&program, "finish_task_switch.isra.0")
        .or_else(|_| {
            let mut name = String::from("finish_task_switch");
            kallsyms::for_each(|symbol| {
                if symbol.name.starts_with("finish_task_switch.") && !symbol.name.contains(".cold") {
                    name = symbol.name.into();
                }
            });
            probes::kprobe_by_name(&program, &name)
        })
        .map_err(|error| anyhow!("waits cannot be recorded, because finish_task_switch cannot be probed: {error}; run `profctl doctor`"))
}
