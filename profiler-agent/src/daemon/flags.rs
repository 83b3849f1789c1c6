//! The daemon's command line.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

use crate::config::{Address, Config, DEFAULT_PATH};
use crate::logging::LogLevel;

/// Samples every process's stacks in BPF, and serves them to profctl and other gRPC clients.
///
/// Flags override the config file. SIGHUP reloads it.
#[derive(Parser)]
#[command(name = "profiler-agent", version)]
pub struct Flags {
    /// The YAML config [default: /etc/profiler/agent.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the config and exit
    #[arg(long)]
    pub check_config: bool,
    /// The Unix socket to serve [default: /run/profiler/agent.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Where to keep the history [default: /var/lib/profiler]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Serve pprof, metrics and health over HTTP, as in 127.0.0.1:9099
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Samples a second on each CPU [default: 99]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<u32>,
    /// Profile only this process, with all of its threads. Can be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Also profile the descendants of each --pid
    #[arg(long)]
    children: bool,
    /// Profile only this cgroup and those below it. Can be repeated
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<PathBuf>,
    /// [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,
    /// Run on a kernel whose version has the bug by which sampling freezes the host
    #[arg(long)]
    allow_unsafe_kernel: bool,
}

impl Flags {
    /// Also returns the file's unknown keys.
    pub(super) fn config(&self) -> Result<(Config, Vec<String>)> {
        let default = Some(Path::new(DEFAULT_PATH)).filter(|path| path.exists());
        let (mut config, unknown) =
            self.config.as_deref().or(default).map(Config::read).transpose()?.unwrap_or_default();
        config.socket = self.socket.clone().unwrap_or(config.socket);
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.http = self.http.or(config.http);
        config.frequency = self.frequency.unwrap_or(config.frequency);
        config.log_level = self.log_level.unwrap_or(config.log_level);
        config.allow_unsafe_kernel |= self.allow_unsafe_kernel;
        if !self.pids.is_empty() || !self.cgroups.is_empty() {
            (config.pids, config.cgroups, config.children) =
                (self.pids.clone(), self.cgroups.clone(), false);
        }
        config.children |= self.children;
        config.validate()?;
        Ok((config, unknown))
    }
}
