//! What to trace, and the functions that this comes to.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use profiler_common::calls::{mode, pairing};
use profiler_common::settings::CallSettings;
use profiler_model::time::nanos;

use super::finder::{Finder, Offsets, Request, too_many};
use super::{kernel_functions, locate, pattern};
use crate::binaries::Handle;
use crate::binaries::worker::Worker;
use crate::sys::probes::{self, Edge};
use crate::sys::{Loader, MAX_FUNCTIONS, Scope, btf};

/// From this many functions on, one link for all is much quicker than a kprobe for each.
pub const WIDE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    Kprobe,
    Fentry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Count,
    Trace,
    Histogram { unit: Duration },
    Slow { stacks: bool, split: bool, on_cpu_only: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// A kernel glob, or `BINARY:GLOB`.
    pub functions: String,
    pub threshold: Duration,
    pub unit: Option<String>,
    pub cgroup: Option<PathBuf>,
    pub per_second: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracing {
    pub mode: Mode,
    pub rules: Vec<Rule>,
    pub tid: Option<u32>,
    /// `None` takes what the kernel has.
    pub backend: Option<Backend>,
}

impl Tracing {
    pub fn is_timed(&self) -> bool {
        matches!(self.mode, Mode::Histogram { .. } | Mode::Slow { .. })
    }

    /// Whether events carry user addresses, which takes following what processes map.
    pub fn has_user_frames(&self) -> bool {
        let in_user_code =
            self.rules.iter().any(|rule| pattern::split(&rule.functions).0.is_some());
        matches!(self.mode, Mode::Slow { stacks: true, .. })
            || (self.mode == Mode::Trace && in_user_code)
    }

    pub fn settings(&self) -> CallSettings {
        let plain = |mode| CallSettings {
            mode,
            tid: self.tid.unwrap_or(0),
            ..bytemuck::Zeroable::zeroed()
        };
        match self.mode {
            Mode::Count => plain(mode::COUNT),
            Mode::Trace => plain(mode::TRACE),
            Mode::Histogram { unit } => {
                CallSettings { unit_ns: nanos(unit), ..plain(mode::HISTOGRAM) }
            }
            Mode::Slow { stacks, split, on_cpu_only } => CallSettings {
                stacks: stacks.into(),
                split: (split || on_cpu_only).into(),
                on_cpu_only: on_cpu_only.into(),
                ..plain(mode::SLOW)
            },
        }
    }
}

#[derive(Clone, Debug)]
pub enum Place {
    Kprobe {
        address: u64,
    },
    Trampoline {
        btf_id: u32,
    },
    /// Without a pid, in every process that maps the file.
    User {
        file: Arc<Handle>,
        offsets: Offsets,
        pid: Option<u32>,
        pairing: u8,
    },
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub(super) place: Place,
}

impl Function {
    pub(super) fn is_in_kernel(&self) -> bool {
        !matches!(self.place, Place::User { .. })
    }
}

/// The functions that one rule has found.
#[derive(Debug, Default)]
pub struct Plan {
    pub functions: Vec<Function>,
    /// Functions that match and will not be traced, each with the reason.
    pub refused: Vec<(String, String)>,
}

/// For each back end, why this kernel does not offer it. Nothing is attached to find out.
pub fn kernel_backends(loader: &Loader) -> [(Backend, Result<()>); 2] {
    [Backend::Kprobe, Backend::Fentry].map(|backend| (backend, check_backend(loader, backend)))
}

fn check_backend(loader: &Loader, backend: Backend) -> Result<()> {
    if backend == Backend::Kprobe {
        ensure!(
            probes::event_source("kprobe").is_some(),
            "it is built without kprobes (CONFIG_KPROBE_EVENTS)"
        );
        return Ok(());
    }
    let id = btf::function_ids(&["vfs_read"])?[0]
        .ok_or_else(|| anyhow!("its BTF has no functions, so it has no fentry"))?;
    probes::load_for_trampoline(loader, id, Edge::Entry)
        .map(drop)
        .map_err(|error| anyhow!("it refuses fentry: {error}"))
}

fn choose_backend(loader: &Loader, forced: Option<Backend>) -> Result<Backend> {
    let mut reasons = Vec::new();
    for backend in [Backend::Kprobe, Backend::Fentry]
        .into_iter()
        .filter(|backend| forced.is_none_or(|forced| forced == *backend))
    {
        match check_backend(loader, backend) {
            Ok(()) => return Ok(backend),
            Err(reason) => reasons.push(reason.to_string()),
        }
    }
    let remedy = if forced.is_some() {
        "leave out --backend"
    } else {
        "use another kernel, or trace a user function, as in libc:read"
    };
    bail!("this kernel cannot trace its own functions: {}; {remedy}", reasons.join(", and "))
}

impl Plan {
    pub fn new(loader: &Loader, tracing: &Tracing, rule: &Rule, scope: &Scope) -> Result<Self> {
        let mut plan = Self::default();
        match pattern::split(&rule.functions) {
            (None, glob) => plan.add_kernel(glob, choose_backend(loader, tracing.backend)?)?,
            // Each of a few known processes gets probes of its own, and no other is touched.
            (Some(binary), glob)
                if !scope.everything && !scope.children && scope.cgroups.is_empty() =>
            {
                scope
                    .pids
                    .iter()
                    .try_for_each(|pid| plan.add_user(binary, glob, Some(*pid), tracing))?;
            }
            (Some(binary), glob) => plan.add_user(binary, glob, None, tracing)?,
        }
        Ok(plan)
    }

    fn add(&mut self, name: String, place: Result<Place, String>) {
        match place {
            Ok(place) => self.functions.push(Function { name, place }),
            Err(reason) => self.refused.push((name, reason)),
        }
    }

    fn add_kernel(&mut self, glob: &str, backend: Backend) -> Result<()> {
        let mut found = kernel_functions::find(glob)?;
        ensure!(found.len() <= MAX_FUNCTIONS, too_many(found.len()));
        if found.len() >= WIDE {
            kernel_functions::mark_untraceable(&mut found);
        }
        let names = Vec::from_iter(found.iter().map(|function| function.name.as_str()));
        let ids = if backend == Backend::Fentry {
            btf::function_ids(&names)?
        } else {
            vec![None; names.len()]
        };
        for (function, id) in found.iter().zip(ids) {
            let place = match (function.refusal, backend, id) {
                (Some(reason), ..) => Err(reason),
                (None, Backend::Kprobe, _) => Ok(Place::Kprobe { address: function.address }),
                _ if names.iter().filter(|name| **name == function.name).count() > 1 => {
                    Err("fentry cannot tell apart two functions of one name (kprobes can)")
                }
                (.., Some(btf_id)) => Ok(Place::Trampoline { btf_id }),
                (.., None) => Err(
                    "the kernel's own BTF does not describe it, which fentry needs (kprobes do not)",
                ),
            };
            self.add(function.name.clone(), place.map_err(String::from));
        }
        Ok(())
    }

    fn add_user(
        &mut self,
        binary: &str,
        glob: &str,
        pid: Option<u32>,
        tracing: &Tracing,
    ) -> Result<()> {
        let file = Arc::new(locate::binary(binary, pid.map(crate::ids::Pid))?);
        let request =
            Request { glob: glob.into(), binary: binary.into(), with_returns: tracing.is_timed() };
        let found = Worker::<Finder>::default().ask(&request, Some(&file))?;
        for (name, offsets) in found {
            let in_coroutine = offsets.as_ref().is_ok_and(|offsets| offsets.in_coroutine);
            let pairing = if in_coroutine { pairing::COROUTINE } else { pairing::USER };
            let place = match tracing.mode {
                Mode::Slow { on_cpu_only: true, .. } if in_coroutine => Err(
                    "its coroutine shares its threads, so its on-CPU time is unknown (leave out -C)"
                        .into(),
                ),
                _ => offsets.map(|offsets| Place::User {
                    file: Arc::clone(&file),
                    offsets,
                    pid,
                    pairing,
                }),
            };
            self.add(name, place);
        }
        Ok(())
    }
}
