//! The commands that trace functions. They keep the flags and the columns of perf-tools and bcc.

pub mod count;
pub mod latency;
mod session;
pub mod slower;
pub mod trace;

use std::time::Duration;

use profiler_agent::sources::calls::Backend;
use profiler_model::time::parse_duration;

/// Installed under one of these names, the program is that command.
pub const NAMES: [&str; 4] = ["funcslower", "functrace", "funccount", "funclatency"];

#[derive(clap::Args)]
#[group(id = "tracing")]
pub struct Flags {
    /// A kernel glob like 'ext4_*', or BINARY:GLOB like libc:malloc or ./app:'db::*'
    #[arg(index = 1)]
    functions: String,
    /// Only this process, with all of its threads. Can be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Only this thread
    #[arg(short = 'L', long, conflicts_with = "pids")]
    tid: Option<u32>,
    /// Stop after this long
    #[arg(short, long, value_name = "SECS", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// How to attach to kernel functions [default: kprobe, if the kernel has it]
    #[arg(long, ignore_case = true)]
    backend: Option<Backend>,
    /// List the functions that match, and trace nothing
    #[arg(long)]
    dry_run: bool,
    /// Run on a kernel whose version has the bug by which reading user memory freezes the host
    #[arg(long)]
    allow_unsafe_kernel: bool,
}

fn parse_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = parse_duration(text)?;
    anyhow::ensure!(interval >= Duration::from_millis(10), "an interval must be at least 10ms");
    Ok(interval)
}
