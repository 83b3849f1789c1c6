//! What one run of the pipeline collects.

use crate::budget::Budget;
use crate::publish::{MAX_PUBLISHED_PROCESSES, PAGE_BYTES};
use crate::sources::allocations::AllocationOptions;
use crate::sources::calls::Tracing;
use crate::sources::cpu::ClockOptions;
use crate::sources::waits::WaitOptions;
use crate::sys::{LoadOptions, Scope, perf};

pub const MAX_FREQUENCY_HZ: u32 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnwindMode {
    /// Walk in the kernel, and copy a stack only where that cannot go on.
    #[default]
    Auto,
    /// Always copy the stack, and walk it in user space.
    Copy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Zero for no CPU samples.
    pub frequency_hz: u32,
    /// Sample cycles with the CPU's branch records and by frame pointers, and not the clock in BPF.
    pub branches: bool,
    pub waits: Option<WaitOptions>,
    pub tracing: Option<Tracing>,
    /// It excludes the three above.
    pub allocations: Option<AllocationOptions>,
    pub scope: Scope,
    /// For a recording: keep what it takes to name generated code after its process has ended.
    pub names_late: bool,
    pub unwind: UnwindMode,
    pub kernel_table_bytes: u64,
    pub budget: Budget,
    /// The daemon puts low cost first: samples may take a second to come through, and deep stacks
    /// that never repeat are cut.
    pub is_daemon: bool,
    /// Whether samples carry the command lines of their processes.
    pub titles: bool,
    /// The directory that holds the kubelet's `pods` and `containers`.
    pub kubelet_logs: std::path::PathBuf,
    pub allow_unsafe_kernel: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            frequency_hz: 99,
            branches: false,
            waits: None,
            tracing: None,
            allocations: None,
            scope: Scope::default(),
            names_late: false,
            unwind: UnwindMode::Auto,
            kernel_table_bytes: 8 << 20,
            budget: Budget::DEFAULT,
            is_daemon: false,
            titles: false,
            kubelet_logs: "/var/log".into(),
            allow_unsafe_kernel: false,
        }
    }
}

impl Options {
    pub fn clocks(&self) -> ClockOptions {
        ClockOptions {
            frequency_hz: self.frequency_hz,
            branches: self.branches,
            samples_when_idle: self.scope.everything,
        }
    }

    pub(super) fn has_user_frames(&self) -> bool {
        self.frequency_hz > 0
            || self.waits.is_some()
            || self.allocations.is_some()
            || self.tracing.as_ref().is_some_and(Tracing::has_user_frames)
    }

    pub(super) fn table_pages(&self) -> u32 {
        (self.kernel_table_bytes / PAGE_BYTES) as u32
    }

    pub fn for_loading(&self) -> LoadOptions {
        let none = LoadOptions::default();
        let waits = self.waits.as_ref().map(WaitOptions::settings);
        LoadOptions {
            scope: self.scope.clone(),
            has_targets: !(self.scope.everything || self.is_daemon && self.scope.pids.is_empty()),
            ring_bytes: self.ring_bytes(),
            max_processes: MAX_PUBLISHED_PROCESSES,
            max_table_pages: self.table_pages(),
            waits: waits.unwrap_or(none.waits),
            calls: self.tracing.as_ref().map_or(none.calls, Tracing::settings),
            sample_bytes: self.allocations.map_or(0, |allocations| allocations.sample_bytes),
            max_live_blocks: self.allocations.map_or(1, |allocations| allocations.max_live_blocks),
        }
    }

    /// It has room for an eighth of a second in which every sample is a stack copy of 64 KiB. A
    /// recording starts with no tables and may be of a compiler, so it gets four times that.
    fn ring_bytes(&self) -> u32 {
        /// The ring has at least this size if some events have no rate limit.
        const UNLIMITED: u64 = 16 << 20;
        let rules =
            self.tracing.iter().flat_map(|tracing| &tracing.rules).map(|rule| rule.per_second);
        let unlimited = rules
            .chain(self.waits.iter().map(|waits| waits.per_second))
            .any(|limit| limit.is_none())
            || self.allocations.is_some();
        let cpus = perf::online_cpus().map_or(1, |cpus| cpus.len() as u64);
        let for_samples =
            cpus * u64::from(self.frequency_hz) * if self.is_daemon { 8 << 10 } else { 32 << 10 };
        let wanted = for_samples.max(if unlimited { UNLIMITED } else { 2 << 20 });
        wanted.next_power_of_two().min(self.budget.ring_bytes()).min(64 << 20) as u32
    }
}
