//! Loads the BPF programs.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{MapData, RingBuf};
use aya::programs::{PerfEvent, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use profiler_common::settings::{MAX_CGROUPS, Settings};

use super::cgroup::Cgroup;
use super::{Counts, ProcessMap, TablePages, Targets, btf};

/// Live processes that can be followed by pid.
const MAX_TARGETS: u32 = 32 << 10;
/// The kernel fixes this number.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The processes to observe. One is in scope if any part says so.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub everything: bool,
    pub pids: Vec<u32>,
    /// Whether the descendants of `pids` count.
    pub children: bool,
    pub cgroups: Vec<PathBuf>,
}

impl std::fmt::Display for Scope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.everything {
            return formatter.write_str("every process");
        }
        let family = if self.children { " and its descendants" } else { "" };
        let pids = self.pids.iter().map(|pid| format!("pid {pid}{family}"));
        let cgroups = self.cgroups.iter().map(|path| format!("cgroup {}", path.display()));
        formatter.write_str(&pids.chain(cgroups).collect::<Vec<_>>().join(", "))
    }
}

pub struct LoadOptions<'a> {
    pub scope: &'a Scope,
    /// A power of two, and at least a page.
    pub ring_bytes: u32,
    pub max_processes: u32,
    pub max_table_pages: u32,
}

/// Everything detaches and is freed when this is dropped, or when the process dies.
pub struct Programs {
    ebpf: Ebpf,
    pub cgroups: Vec<Cgroup>,
    pub records: RingBuf<MapData>,
    pub log: EbpfLogger<&'static dyn log::Log>,
    pub counts: Counts,
    pub targets: Targets,
    pub processes: ProcessMap,
    pub table_pages: TablePages,
}

impl Programs {
    pub fn load(options: &LoadOptions) -> Result<Self> {
        let scope = options.scope;
        ensure!(
            scope.cgroups.len() <= MAX_CGROUPS,
            "at most {MAX_CGROUPS} cgroups can be chosen; name their parent"
        );
        let cgroups =
            scope.cgroups.iter().map(|path| Cgroup::find(path)).collect::<Result<Vec<_>>>()?;
        let settings = settings(options, &cgroups)?;
        // The verifier then drops the log calls that are above this level.
        let log_level = log::max_level() as u8;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("RECORDS", options.ring_bytes)
            .map_max_entries("TARGETS", if scope.everything { 1 } else { MAX_TARGETS })
            .map_max_entries("PROCESSES", options.max_processes)
            .map_max_entries("TABLE_PAGES", options.max_table_pages)
            .load(aya::include_bytes_aligned!(env!("BPF_OBJECT")))
            .map_err(|error| {
                anyhow!("cannot create the BPF maps: {error}; run `profctl doctor`")
            })?;
        let mut programs = Self {
            cgroups,
            records: ebpf.take_map("RECORDS").context("the BPF object has no ring")?.try_into()?,
            log: EbpfLogger::init(&mut ebpf)?,
            counts: Counts::take_from(&mut ebpf)?,
            targets: Targets::named(&ebpf, "TARGETS")?,
            processes: ProcessMap::named(&ebpf, "PROCESSES")?,
            table_pages: TablePages::named(&ebpf, "TABLE_PAGES")?,
            ebpf,
        };
        programs.program::<PerfEvent>("on_clock")?.load().map_err(refused)?;
        if !scope.everything {
            let on_fork = programs.program::<RawTracePoint>("on_fork")?;
            on_fork.load().map_err(refused)?;
            on_fork.attach("sched_process_fork")?;
        }
        Ok(programs)
    }

    fn program<T>(&mut self, name: &str) -> Result<&mut T>
    where
        for<'a> &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        Ok(self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("the BPF object has no {name}"))?
            .try_into()?)
    }

    pub fn sampler(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.ebpf.program("on_clock").context("the BPF object has no sampler")?.fd()?.as_fd())
    }
}

fn settings(options: &LoadOptions, cgroups: &[Cgroup]) -> Result<Settings> {
    let namespace = std::fs::metadata("/proc/self/ns/pid")
        .context("cannot read /proc/self; mount /proc")?
        .ino();
    let mut settings = Settings {
        offsets: btf::kernel_offsets()?,
        cgroup_count: cgroups.len() as u32,
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        everything: options.scope.everything.into(),
        children: options.scope.children.into(),
        wake_at_bytes: u64::from(options.ring_bytes) / 4,
        ..Settings::zeroed()
    };
    for (filter, cgroup) in settings.cgroups.iter_mut().zip(cgroups) {
        *filter = cgroup.filter;
    }
    Ok(settings)
}

/// The verifier's whole log is far too long for an error, so it goes to the debug level.
fn refused(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    tracing::debug!("the verifier's log:\n{log}");
    let is_summary = |line: &&str| {
        ["processed ", "verification time", "stack depth"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let reason = log.lines().rev().find(|line| !is_summary(line)).unwrap_or_default();
    anyhow!(
        "the kernel refused a BPF program: {io_error} {reason}; it takes Linux 6.1 or later, with BPF tracing allowed"
    )
}
