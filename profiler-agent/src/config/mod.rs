//! The YAML file. All use of `serde_yaml` is in here.

mod remote;
mod scalars;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use profiler_model::time::parse_duration;
pub use remote::{Address, Protocol, Push, Tls};
use serde::Deserialize;

use crate::budget::Budget;
use crate::history::Retention;
use crate::logging::{LogFormat, LogLevel};
use crate::pipeline::{MAX_FREQUENCY_HZ, Options, UnwindMode};
use crate::sources::calls::{Mode, Rule, Tracing};
use crate::sources::waits::WaitOptions;
use crate::sys::{MAX_RULES, Scope};

pub const DEFAULT_PATH: &str = "/etc/profiler/agent.yaml";
pub const DEFAULT_SOCKET: &str = "/run/profiler/agent.sock";
pub const DEFAULT_GROUP: &str = "profiler";
const MAX_BYTES: u64 = 1 << 20;
const MAX_PER_SECOND: u32 = 100_000;
const MAX_RECEIVERS: usize = 8;
const CALLS_PER_SECOND: u32 = 10;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, expecting = "keys and values, as in `frequency: 99`")]
pub struct Config {
    #[serde(deserialize_with = "scalars::one")]
    pub frequency: u32,
    pub socket: PathBuf,
    pub socket_group: String,
    pub data_dir: PathBuf,
    pub history: HistoryLimits,
    #[serde(deserialize_with = "scalars::list")]
    pub pids: Vec<u32>,
    #[serde(deserialize_with = "scalars::one")]
    pub children: bool,
    pub cgroups: Vec<PathBuf>,
    #[serde(deserialize_with = "scalars::one")]
    pub unwind: UnwindMode,
    pub max_memory: ByteSize,
    pub kernel_table_memory: ByteSize,
    #[serde(deserialize_with = "scalars::one")]
    pub allow_unsafe_kernel: bool,
    #[serde(deserialize_with = "scalars::one")]
    pub process_titles: bool,
    pub kubelet_logs: PathBuf,
    pub off_cpu: OffCpu,
    pub slow_calls: Vec<SlowCalls>,
    pub grpc: Option<Address>,
    pub http: Option<Address>,
    pub tls: Option<Tls>,
    pub token_file: Option<PathBuf>,
    #[serde(deserialize_with = "scalars::one")]
    pub allow_insecure_listeners: bool,
    pub push: Vec<Push>,
    #[serde(deserialize_with = "scalars::one")]
    pub log_level: LogLevel,
    #[serde(deserialize_with = "scalars::one")]
    pub log_format: LogFormat,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, expecting = "max_age and max_size")]
pub struct HistoryLimits {
    #[serde(deserialize_with = "duration")]
    pub max_age: Duration,
    pub max_size: ByteSize,
}

impl Default for HistoryLimits {
    fn default() -> Self {
        Self { max_age: Duration::from_hours(7 * 24), max_size: ByteSize::gib(1) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, expecting = "enabled, threshold and max_per_second")]
pub struct OffCpu {
    #[serde(deserialize_with = "scalars::one")]
    pub enabled: bool,
    #[serde(deserialize_with = "duration")]
    pub threshold: Duration,
    #[serde(deserialize_with = "scalars::one")]
    pub max_per_second: u32,
}

impl Default for OffCpu {
    fn default() -> Self {
        Self { enabled: true, threshold: Duration::from_millis(50), max_per_second: 100 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(expecting = "a rule with functions and a threshold")]
pub struct SlowCalls {
    pub functions: String,
    #[serde(deserialize_with = "duration")]
    pub threshold: Duration,
    pub unit: Option<String>,
    pub cgroup: Option<PathBuf>,
    #[serde(default, deserialize_with = "scalars::optional")]
    pub max_per_second: Option<u32>,
}

/// It must have a unit. A bare number is microseconds to funcslower and seconds to most else.
fn duration<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    let parsed = parse_duration(&text).ok().filter(|_| text.trim().parse::<f64>().is_err());
    parsed.ok_or_else(|| {
        serde::de::Error::custom(format!("{text:?} is not a duration with a unit, like 50ms or 7d"))
    })
}

impl Default for Config {
    fn default() -> Self {
        let options = Options::default();
        Self {
            frequency: options.frequency_hz,
            socket: DEFAULT_SOCKET.into(),
            socket_group: DEFAULT_GROUP.into(),
            data_dir: "/var/lib/profiler".into(),
            history: HistoryLimits::default(),
            pids: Vec::new(),
            children: false,
            cgroups: Vec::new(),
            unwind: options.unwind,
            max_memory: ByteSize(options.budget.0),
            kernel_table_memory: ByteSize(options.kernel_table_bytes),
            allow_unsafe_kernel: false,
            process_titles: false,
            kubelet_logs: options.kubelet_logs,
            off_cpu: OffCpu::default(),
            slow_calls: Vec::new(),
            grpc: None,
            http: None,
            tls: None,
            token_file: None,
            allow_insecure_listeners: false,
            push: Vec::new(),
            log_level: LogLevel::Info,
            log_format: LogFormat::Text,
        }
    }
}

impl Config {
    /// Also returns the keys that this version does not know.
    pub fn read(path: &Path) -> Result<(Self, Vec<String>)> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .map_err(|error| {
                anyhow!(
                    "cannot read {}: {error}; --config takes a YAML file in UTF-8",
                    path.display()
                )
            })?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<(Self, Vec<String>)> {
        ensure!(text.len() as u64 <= MAX_BYTES, "a config may be at most {}", ByteSize(MAX_BYTES));
        let mut unknown = Vec::new();
        let yaml = serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let config: Option<Self> =
            serde_ignored::deserialize(yaml, |key| unknown.push(key.to_string().replace("?.", "")))
                .map_err(|error| anyhow!("{error}; correct that value"))?;
        Ok((config.unwrap_or_default(), unknown))
    }

    pub fn validate(&self) -> Result<()> {
        let frequency = self.frequency;
        ensure!(
            (1..=MAX_FREQUENCY_HZ).contains(&frequency),
            "frequency is {frequency}; choose 1 to {MAX_FREQUENCY_HZ}"
        );
        let memory = self.kernel_table_memory;
        ensure!(
            (ByteSize::kib(64)..=ByteSize::gib(1)).contains(&memory),
            "kernel_table_memory is {memory}; choose 64 KiB to 1 GiB"
        );
        let (memory, least) = (self.max_memory, ByteSize(Budget::SMALLEST.0));
        ensure!(memory >= least, "max_memory is {memory}; choose {least} or more");
        ensure!(!self.children || !self.pids.is_empty(), "children is set, but no pid is; add one");
        let HistoryLimits { max_age, max_size } = self.history;
        ensure!(max_age >= Duration::from_mins(1), "history.max_age is below a minute; raise it");
        ensure!(
            max_size >= ByteSize::mib(4),
            "history.max_size is {max_size}; choose 4 MiB or more"
        );
        let shortest = Duration::from_micros(1);
        ensure!(self.off_cpu.threshold >= shortest, "off_cpu.threshold is below 1us; raise it");
        ensure!(
            self.slow_calls.len() <= MAX_RULES,
            "slow_calls has more than {MAX_RULES} rules; join some with a glob"
        );
        for SlowCalls { functions, unit, cgroup, .. } in &self.slow_calls {
            ensure!(
                unit.is_none() || cgroup.is_none(),
                "the rule for {functions} has both a unit and a cgroup; keep one"
            );
        }
        for rate in self
            .slow_calls
            .iter()
            .filter_map(|rule| rule.max_per_second)
            .chain([self.off_cpu.max_per_second])
        {
            ensure!(
                (1..=MAX_PER_SECOND).contains(&rate),
                "max_per_second is {rate}; choose 1 to {MAX_PER_SECOND}"
            );
        }
        self.validate_remote()
    }

    fn validate_remote(&self) -> Result<()> {
        let is_guarded = self
            .tls
            .as_ref()
            .is_some_and(|tls| tls.client_ca_file.is_some() || self.token_file.is_some());
        for Address(address) in [self.grpc, self.http].into_iter().flatten() {
            ensure!(
                address.ip().is_loopback() || is_guarded || self.allow_insecure_listeners,
                "{address} is beyond loopback; set tls, and token_file or tls.client_ca_file, or else allow_insecure_listeners"
            );
        }
        ensure!(
            self.push.len() <= MAX_RECEIVERS,
            "push has over {MAX_RECEIVERS} receivers; let a collector pass the profiles on"
        );
        for (index, push) in self.push.iter().enumerate() {
            push.validate()?;
            ensure!(
                self.push[..index].iter().all(|other| other.url != push.url),
                "push has {} twice; keep one",
                push.url
            );
        }
        Ok(())
    }

    /// Returns the changed keys among those that only a restart applies.
    pub fn fixed_keys_that_differ(&self, other: &Self) -> impl Iterator<Item = &'static str> {
        let keys = [
            ("socket", self.socket != other.socket),
            ("socket_group", self.socket_group != other.socket_group),
            ("data_dir", self.data_dir != other.data_dir),
            ("log_level", self.log_level != other.log_level),
            ("log_format", self.log_format != other.log_format),
        ];
        keys.into_iter().filter_map(|(key, differs)| differs.then_some(key))
    }

    pub fn retention(&self) -> Retention {
        Retention {
            max_age: self.history.max_age,
            max_bytes: self.history.max_size.as_u64(),
            budget: Budget(self.max_memory.as_u64()),
        }
    }

    pub fn options(&self) -> Options {
        let everything = self.pids.is_empty() && self.cgroups.is_empty();
        let OffCpu { enabled, threshold, max_per_second } = self.off_cpu;
        let rule = |SlowCalls { functions, threshold, unit, cgroup, max_per_second }| Rule {
            functions,
            threshold,
            unit,
            cgroup,
            per_second: max_per_second.or(Some(CALLS_PER_SECOND)),
        };
        let rules = Vec::from_iter(self.slow_calls.iter().cloned().map(rule));
        // Threads are followed on and off the CPU for their waits anyway, so the split is free then.
        let mode = Mode::Slow { stacks: true, split: enabled, on_cpu_only: false };
        Options {
            frequency_hz: self.frequency,
            waits: enabled.then_some(WaitOptions {
                threshold,
                per_second: Some(max_per_second),
                with_unfinished: false,
                finds_stalls: true,
            }),
            tracing: (!rules.is_empty()).then_some(Tracing {
                mode,
                rules,
                tid: None,
                backend: None,
            }),
            scope: Scope {
                everything,
                pids: self.pids.clone(),
                children: self.children,
                cgroups: self.cgroups.clone(),
            },
            unwind: self.unwind,
            allocations: None,
            names_late: false,
            branches: false,
            kernel_table_bytes: self.kernel_table_memory.as_u64(),
            budget: Budget(self.max_memory.as_u64()),
            is_daemon: true,
            titles: self.process_titles,
            kubelet_logs: self.kubelet_logs.clone(),
            allow_unsafe_kernel: self.allow_unsafe_kernel,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_states_the_defaults() {
        let shipped = include_str!("../../../deploy/agent.yaml");
        // Its settings are commented out, with no space after the sign.
        let settings = shipped
            .lines()
            .filter(|line| !line.starts_with("# "))
            .map(|line| line.trim_start_matches('#'));
        for text in [shipped, &settings.collect::<Vec<_>>().join("\n")] {
            assert_eq!(Config::parse(text).unwrap(), (Config::default(), Vec::new()));
        }
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let (config, unknown) =
            Config::parse("\u{feff}frequency: 49\r\n\r\npids: [7]\r\nfrequenzy: 1\r\n").unwrap();
        assert_eq!(
            (config.frequency, config.pids, unknown),
            (49, vec![7], vec!["frequenzy".to_string()])
        );
    }

    #[test]
    fn a_bad_value_is_named_with_its_line() {
        let message = Config::parse("pids: []\nfrequency: fast\n").unwrap_err().to_string();
        assert!(message.starts_with("frequency:") && message.contains("line 2"), "{message}");
    }
}
