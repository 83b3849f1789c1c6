//! Attaches the programs that follow threads on and off the CPU.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use aya_obj::generated::bpf_attach_type::{BPF_TRACE_ITER, BPF_TRACE_RAW_TP};
use profiler_common::settings::Control;
use profiler_common::thread::{Thread, Timing, slot_of};

use super::WaitOptions;
use crate::sys::{
    self, Link, Loader, Map, Monotonic, Role, Tracepoint, TracepointLink, btf, kallsyms, probes,
};

/// The programs that time the waits inside traced calls, in a run that records no waits.
pub struct Switches {
    on_switch: OwnedFd,
    on_exit: Tracepoint,
}

/// The programs stay attached for as long as this lives.
pub struct SwitchLinks {
    _on_exit: TracepointLink,
    _on_switch: Link,
}

impl Switches {
    pub fn load(loader: &Loader) -> Result<Self> {
        let switch = btf::facts()?.sched_switch.context(
            "the kernel has no sched_switch tracepoint; use one with CONFIG_TRACEPOINTS=y",
        )?;
        Ok(Self {
            on_switch: loader.load_as("on_switch", Role::Tracing(BPF_TRACE_RAW_TP, switch))?,
            on_exit: loader.load_tracepoint("on_exit", "sched_process_exit")?,
        })
    }

    pub fn attach(&self) -> Result<SwitchLinks> {
        Ok(SwitchLinks {
            _on_exit: self.on_exit.attach()?,
            _on_switch: Link::to_own_target(&self.on_switch, BPF_TRACE_RAW_TP, 0)?,
        })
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
    pub open: OpenWaits,
    begin_waits: OwnedFd,
    /// It sends the waits that are not over.
    end_waits: Option<OwnedFd>,
    on_exit: Tracepoint,
    /// It is loaded only if stalls are looked for.
    on_waking: Option<OwnedFd>,
    on_resume: Resume<Tracepoint, OwnedFd>,
    links: Option<(Resume<TracepointLink, Link>, TracepointLink, Option<Link>)>,
}

/// The program that runs in a thread that has regained a CPU, or its link, by where it is attached.
enum Resume<T, K> {
    Tracepoint(T),
    Kprobe(K),
}

/// The waits that are under way. A pipeline that replaces another takes them over.
#[derive(Clone)]
pub struct OpenWaits {
    control: Map<u32, Control>,
    threads: Map<u64, Thread>,
    timings: Map<u32, Timing>,
}

impl OpenWaits {
    /// Whether some thread is not followed, for want of room. Each call starts anew.
    pub fn take_overflow(&self) -> bool {
        let control = self.control.get(&0).filter(|control| control.missed_a_thread != 0);
        control.is_some_and(|control| {
            self.control.insert(&0, &Control { missed_a_thread: 0, ..control }).is_ok()
        })
    }

    /// Copies what the other has learned of each thread, and the wait that it is in.
    fn inherit(&self, earlier: &Self) {
        for task in earlier.threads.keys() {
            let Some(mut thread) = earlier.threads.get(&task) else { continue };
            let in_slot = earlier.timings.get(&slot_of(task)).filter(|slot| slot.owner == task);
            thread.timing = in_slot.unwrap_or(thread.timing);
            if thread.timing.left_at != 0 {
                // It fails for a thread that has been switched since, whose own entry is newer.
                let _ = self.threads.insert_new(&task, &thread);
            }
        }
    }
}

impl Waits {
    pub fn load(loader: &Loader, options: &WaitOptions) -> Result<Self> {
        anyhow::ensure!(can_record(), "{CANNOT_RECORD}; {KERNEL_FOR_WAITS}");
        let iterator = btf::facts()?.task_iterator.context("the kernel has no task iterator")?;
        let for_each_task = |name| loader.load_as(name, Role::Tracing(BPF_TRACE_ITER, iterator));
        let on_resume = || -> Result<_> {
            Ok(if has_exit_tracepoint() {
                Resume::Tracepoint(loader.load_tracepoint("on_resume", "sched_exit_tp")?)
            } else {
                Resume::Kprobe(loader.load("on_resume_probe")?)
            })
        };
        let on_waking = || {
            let waking = btf::facts()?.sched_waking.context("the kernel has no sched_waking")?;
            loader.load_as("on_waking", Role::Tracing(BPF_TRACE_RAW_TP, waking))
        };
        // Most of the agent's start is the kernel's verification of these two.
        let (on_resume, on_waking) = std::thread::scope(|threads| {
            let on_waking = threads.spawn(|| options.finds_stalls.then(on_waking).transpose());
            (on_resume(), on_waking.join().expect("loading does not panic"))
        });
        Ok(Self {
            open: OpenWaits {
                control: Map::named(loader, "CONTROL")?,
                threads: Map::named(loader, "THREADS")?,
                timings: Map::named(loader, "TIMINGS")?,
            },
            begin_waits: for_each_task("begin_waits")?,
            end_waits: options.with_unfinished.then(|| for_each_task("end_waits")).transpose()?,
            on_exit: loader.load_tracepoint("on_exit", "sched_process_exit")?,
            on_waking: on_waking?,
            on_resume: on_resume?,
            links: None,
        })
    }

    pub fn attach(&mut self) -> Result<()> {
        // First, so that no thread's entry outlives it.
        let on_exit = self.on_exit.attach()?;
        let on_resume = match &self.on_resume {
            Resume::Tracepoint(program) => Resume::Tracepoint(program.attach()?),
            Resume::Kprobe(program) => Resume::Kprobe(probe_finished_switch(program)?),
        };
        let link = |program| Link::to_own_target(program, BPF_TRACE_RAW_TP, 0);
        self.links = Some((on_resume, on_exit, self.on_waking.as_ref().map(link).transpose()?));
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links = None;
    }

    /// No wait is reported to have begun before `now`, unless it is one of `earlier`.
    pub fn begin(&self, now: Monotonic, earlier: Option<&OpenWaits>) -> Result<()> {
        let inherited =
            earlier.and_then(|earlier| earlier.control.get(&0)).map(|control| control.waits_from);
        self.record_from(inherited.filter(|from| *from != 0).unwrap_or(now.0))?;
        earlier.iter().for_each(|earlier| self.open.inherit(earlier));
        sys::iterate(&self.begin_waits).context("cannot list the threads that are waiting")
    }

    pub fn end(&self) -> Result<()> {
        self.end_waits
            .iter()
            .try_for_each(sys::iterate)
            .context("cannot list the threads that are still waiting")?;
        self.record_from(0)
    }

    fn record_from(&self, waits_from: u64) -> Result<()> {
        Ok(self.open.control.insert(&0, &Control { waits_from, ..bytemuck::Zeroable::zeroed() })?)
    }
}

fn probe_finished_switch(program: &OwnedFd) -> Result<Link> {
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
