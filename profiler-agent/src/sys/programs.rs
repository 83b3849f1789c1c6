//! Creates the BPF maps, with the settings of one run.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{MapData, RingBuf};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use bytemuck::{Pod, Zeroable};
use profiler_common::calls::{CALL_SLOTS, mode};
use profiler_common::record::{CountersByTag, tag};
use profiler_common::settings::{CallSettings, MAX_CGROUPS, Settings, WaitSettings};
use profiler_common::thread::TIMING_SLOTS;

use super::cgroup::Cgroup;
use super::loader::{Loader, TracepointLink};
use super::{FamilyMap, Map, ProcessMap, Sums, TablePages, Targets, btf, memory};

/// Live processes that can be followed by pid.
const MAX_TARGETS: u32 = 32 << 10;
/// Threads whose waits can be followed, and calls that can be open at once.
pub const MAX_THREADS: u32 = 64 << 10;
const MAX_OPEN_CALLS: u32 = 16 << 10;
/// A process has a few of these, for as long as it sends waits.
const MAX_ALLOWANCES: u32 = 2048;
pub const MAX_FUNCTIONS: usize = 4096;
pub const MAX_RULES: usize = 64;
/// The compiled BPF programs, which are part of the executable.
static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("BPF_OBJECT"));

/// Compilers use a few hundred KiB of stack.
const MAX_WHOLE_STACK_BYTES: u32 = 1 << 20;
/// A message that does not fit is dropped.
const LOG_RING_BYTES: u32 = 64 << 10;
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

pub struct LoadOptions {
    pub scope: Scope,
    /// Whether processes are chosen by pid, now or later.
    pub has_targets: bool,
    /// A power of two, and at least a page.
    pub ring_bytes: u32,
    pub max_processes: u32,
    pub max_table_pages: u32,
    pub waits: WaitSettings,
    pub calls: CallSettings,
    /// Zero unless allocations are recorded.
    pub sample_bytes: u64,
    pub max_live_blocks: u32,
}

/// The smallest maps, with nothing in scope.
impl Default for LoadOptions {
    fn default() -> Self {
        let (waits, calls) = (Zeroable::zeroed(), Zeroable::zeroed());
        Self {
            scope: Scope::default(),
            has_targets: true,
            ring_bytes: rustix::param::page_size() as u32,
            max_processes: 1,
            max_table_pages: 1,
            waits,
            calls,
            sample_bytes: 0,
            max_live_blocks: 1,
        }
    }
}

/// Everything detaches and is freed when its handle is dropped, or when the process dies.
pub struct Programs {
    pub loader: Loader,
    pub cgroups: Vec<Cgroup>,
    pub records: RingBuf<MapData>,
    pub log: EbpfLogger<&'static dyn log::Log>,
    pub counters: Sums<CountersByTag>,
    pub targets: Targets,
    pub processes: ProcessMap,
    pub families: FamilyMap,
    pub table_pages: TablePages,
    on_fork: Option<TracepointLink>,
}

/// What is left of [`Programs`] once all of them are attached.
pub struct Outputs {
    pub records: RingBuf<MapData>,
    pub log: EbpfLogger<&'static dyn log::Log>,
    pub counters: Sums<CountersByTag>,
    _on_fork: Option<TracepointLink>,
    _descriptors: Vec<OwnedFd>,
}

impl Programs {
    pub fn load(options: &LoadOptions) -> Result<Self> {
        let scope = &options.scope;
        ensure!(
            scope.cgroups.len() <= MAX_CGROUPS,
            "at most {MAX_CGROUPS} cgroups can be chosen; name their parent"
        );
        let cgroups =
            scope.cgroups.iter().map(|path| Cgroup::find(path)).collect::<Result<Vec<_>>>()?;
        let mut ebpf = create_maps(options, &settings(options, &cgroups)?)?;
        let maps = ebpf
            .maps()
            .map(|(name, map)| Ok((name.into(), descriptor(map)?)))
            .collect::<Result<_>>()?;
        let records = ebpf.take_map("RECORDS").context("the BPF object has no ring")?.try_into()?;
        let log = EbpfLogger::init(&mut ebpf)?;
        let loader = Loader::new(ebpf, OBJECT, maps)?;
        let on_fork = || loader.load_tracepoint("on_fork", "sched_process_fork")?.attach();
        Ok(Self {
            cgroups,
            records,
            log,
            counters: Sums::named(&loader, "COUNTERS")?,
            targets: Map::named(&loader, "TARGETS")?,
            processes: Map::named(&loader, "PROCESSES")?,
            families: Map::named(&loader, "FAMILIES")?,
            table_pages: Map::named(&loader, "TABLE_PAGES")?,
            on_fork: options.has_targets.then(on_fork).transpose()?,
            loader,
        })
    }

    pub fn into_outputs(self) -> Outputs {
        let Self { loader, records, log, counters, on_fork, .. } = self;
        let descriptors = loader.into_descriptors();
        memory::unmap_own_code();
        memory::give_back();
        Outputs { records, log, counters, _on_fork: on_fork, _descriptors: descriptors }
    }

    pub fn sampler(&self) -> Result<OwnedFd> {
        self.loader.load("on_clock")
    }

    /// While the link lives, a program that has not run lately wakes the reader of the ring.
    pub fn announce_new_programs(&self) -> Result<TracepointLink> {
        self.loader.load_tracepoint("on_exec", "sched_process_exec")?.attach()
    }

    /// While the link lives, each process that the OOM killer ends is reported.
    pub fn report_oom_kills(&self) -> Result<TracepointLink> {
        self.loader.load_tracepoint("on_last_exit", "sched_process_exit")?.attach()
    }

    pub fn map<K: Pod, V: Pod>(&self, name: &str) -> Result<Map<K, V>> {
        Map::named(&self.loader, name)
    }

    pub fn sums<V: Pod>(&self, name: &str) -> Result<Sums<V>> {
        Sums::named(&self.loader, name)
    }
}

/// Every map in the object is created, so one that this run does not use gets one entry.
fn create_maps(options: &LoadOptions, settings: &Settings) -> Result<Ebpf> {
    let LoadOptions { waits, calls, .. } = options;
    let sized = |used: bool, entries: u32| if used { entries } else { 1 };
    let follows_threads = waits.threshold_ns != 0 || calls.split != 0;
    // The verifier then drops the log calls that are above this level.
    let log_level = log::max_level() as u8;
    // A new loader parses all of the kernel's types, for relocations that Rust does not emit. They
    // are dropped before the maps and rings take their own memory.
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    memory::give_back();
    loader
        // Statistics would follow the reason for a refusal, which is taken from the end of the log.
        .verifier_log_level(aya::VerifierLogLevel::DEBUG)
        .override_global("SETTINGS", bytemuck::bytes_of(settings), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("RECORDS", options.ring_bytes)
        .map_max_entries("AYA_LOGS", LOG_RING_BYTES)
        .map_max_entries("PROCESSES", options.max_processes)
        .map_max_entries("TABLE_PAGES", options.max_table_pages)
        .map_max_entries("TARGETS", sized(options.has_targets, MAX_TARGETS))
        .map_max_entries(
            "SCRATCH",
            sized(waits.threshold_ns != 0 || calls.mode != 0, tag::SCRATCH_SPACES),
        )
        .map_max_entries("THREADS", sized(follows_threads, MAX_THREADS))
        .map_max_entries("TIMINGS", sized(follows_threads, TIMING_SLOTS))
        .map_max_entries("ALLOWANCES", sized(waits.per_second != 0, MAX_ALLOWANCES))
        .map_max_entries("CALL_SLOTS", sized(calls.mode >= mode::HISTOGRAM, CALL_SLOTS))
        .map_max_entries("OPEN_CALLS", sized(calls.mode >= mode::HISTOGRAM, MAX_OPEN_CALLS))
        .map_max_entries("CALL_COUNTS", sized(calls.mode == mode::COUNT, MAX_FUNCTIONS as u32))
        .map_max_entries("ALLOCATOR_CALLS", sized(options.sample_bytes != 0, MAX_OPEN_CALLS))
        .map_max_entries("LIVE_BLOCKS", options.max_live_blocks)
        .map_max_entries("CALL_RULES", MAX_RULES as u32)
        .map_max_entries("BUCKETS", MAX_RULES as u32)
        .load(OBJECT)
        .map_err(|error| anyhow!("cannot create the BPF maps: {error}; run `profctl doctor`"))
}

fn descriptor(map: &aya::maps::Map) -> Result<OwnedFd> {
    use aya::maps::Map::*;
    let (Array(data) | PerCpuArray(data) | HashMap(data) | LruHashMap(data) | RingBuf(data)) = map
    else {
        anyhow::bail!("the BPF object has a map of an unexpected type")
    };
    Ok(data.fd().as_fd().try_clone_to_owned()?)
}

fn settings(options: &LoadOptions, cgroups: &[Cgroup]) -> Result<Settings> {
    let namespace = std::fs::metadata("/proc/self/ns/pid")
        .context("cannot read /proc/self; mount /proc")?
        .ino();
    let mut settings = Settings {
        offsets: btf::facts()?.offsets,
        cgroup_count: cgroups.len() as u32,
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        everything: options.scope.everything.into(),
        children: options.scope.children.into(),
        wake_at_bytes: u64::from(options.ring_bytes) / 4,
        waits: options.waits,
        calls: options.calls,
        sample_bytes: options.sample_bytes,
        own_pid: std::process::id(),
        whole_stack_bytes: (options.ring_bytes / 8).min(MAX_WHOLE_STACK_BYTES),
        ..Settings::zeroed()
    };
    for (filter, cgroup) in settings.cgroups.iter_mut().zip(cgroups) {
        *filter = cgroup.filter;
    }
    Ok(settings)
}
