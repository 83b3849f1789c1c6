//! Attaches the programs that follow threads on and off the CPU.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use aya_obj::generated::bpf_attach_type::{BPF_TRACE_ITER, BPF_TRACE_RAW_TP};
use profiler_common::settings::Control;

use super::bpf::{self, Link};
use super::loader::{Loader, Role};
use super::{Map, Monotonic, btf, kallsyms, probes};

/// The programs that note when a thread leaves and regains a CPU.
pub struct Switches {
    on_switch: OwnedFd,
    on_exit: OwnedFd,
}

impl Switches {
    pub fn load(loader: &Loader) -> Result<Self> {
        let switch = btf::facts()?.sched_switch.context(
            "the kernel has no sched_switch tracepoint; use one with CONFIG_TRACEPOINTS=y",
        )?;
        Ok(Self {
            on_switch: loader.load("on_switch", Role::Tracing(BPF_TRACE_RAW_TP, switch))?,
            on_exit: loader.load("on_exit", Role::Tracepoint)?,
        })
    }

    pub fn attach(&self) -> Result<Vec<Link>> {
        Ok(vec![
            Link::to_tracepoint(&self.on_exit, c"sched_process_exit")?,
            Link::to_own_target(&self.on_switch, BPF_TRACE_RAW_TP, 0)?,
        ])
    }
}

fn has_exit_tracepoint() -> bool {
    btf::facts().is_ok_and(|facts| facts.sched_exit.is_some())
}

/// Whether the kernel has a place to run a program in a thread that has just regained the CPU.
pub fn can_record() -> bool {
    probes::event_source("kprobe").is_some() || has_exit_tracepoint()
}

pub const CANNOT_RECORD: &str = "waits cannot be recorded, because the kernel has neither kprobes nor the sched_exit_tp tracepoint";
pub const KERNEL_FOR_WAITS: &str = "use one built with CONFIG_KPROBES=y, or Linux 6.16 or later";

pub struct Waits {
    control: Map<u32, Control>,
    /// Sends the waits that are not over.
    each_task: Option<OwnedFd>,
    switches: Switches,
    on_resume: OwnedFd,
    links: Vec<Link>,
}

impl Waits {
    pub fn load(loader: &Loader, with_unfinished: bool) -> Result<Self> {
        anyhow::ensure!(can_record(), "{CANNOT_RECORD}; {KERNEL_FOR_WAITS}");
        let each_task = with_unfinished.then(|| {
            let id = btf::function_ids(&["bpf_iter_task"])?[0]
                .context("the kernel has no task iterator")?;
            loader.load("on_each_task", Role::Tracing(BPF_TRACE_ITER, id))
        });
        let role = if has_exit_tracepoint() { Role::Tracepoint } else { Role::Probe };
        Ok(Self {
            control: Map::named(loader, "CONTROL")?,
            each_task: each_task.transpose()?,
            switches: Switches::load(loader)?,
            on_resume: loader.load("on_resume", role)?,
            links: Vec::new(),
        })
    }

    pub fn attach(&mut self) -> Result<()> {
        self.links.push(attach_on_resume(&self.on_resume)?);
        self.links.extend(self.switches.attach()?);
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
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

fn attach_on_resume(program: &OwnedFd) -> Result<Link> {
    if has_exit_tracepoint() {
        return Ok(Link::to_tracepoint(program, c"sched_exit_tp")?);
    }
    // gcc nearly always renames it like this, and finding out takes a pass over all symbols.
    probes::kprobe_by_name(program, "finish_task_switch.isra.0")
        .or_else(|_| {
            let mut name = String::from("finish_task_switch");
            kallsyms::for_each(|symbol| {
                if symbol.name.starts_with("finish_task_switch.") && !symbol.name.contains(".cold") {
                    name = symbol.name.into();
                }
            });
            probes::kprobe_by_name(program, &name)
        })
        .map_err(|error| anyhow!("waits cannot be recorded, because finish_task_switch cannot be probed: {error}; run `profctl doctor`"))
}
