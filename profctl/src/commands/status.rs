//! `profctl status`.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use bytesize::ByteSize;
use profiler_model::Outcome;
use profiler_model::time::{UnixNanos, format_duration};
use profiler_proto::v1::Status;
use serde_json::{Value, json};

use crate::client;
use crate::table::{self, Align, Format, percent};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    table: table::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let status = agent.connect()?.status()?;
    match flags.table.format {
        Format::Table => table::print_columns(
            Align::Left,
            lines(&status).into_iter().map(|(name, text)| [name.into(), text]),
        ),
        Format::Json => table::print_json(&as_json(&status)),
        Format::Csv => table::print_csv(["name", "value"], flattened("", as_json(&status))),
    }
}

fn as_json(status: &Status) -> Value {
    json!({
        "version": status.version,
        "pid": status.pid,
        "started": UnixNanos(status.started_unix_ns),
        "frequency_hz": status.frequency_hz,
        "scope": status.scope,
        "samples_taken": status.samples_taken,
        "samples_reported": status.samples_reported,
        "samples_lost": status.samples_lost,
        "outcomes": status.outcomes,
        "walks_in_kernel": status.walks_in_kernel,
        "walks_in_agent": status.walks_in_agent,
        "kernel_table_bytes": status.kernel_table_bytes,
        "kernel_table_limit_bytes": status.kernel_table_limit_bytes,
        "wait_threshold_ns": status.wait_threshold_ns,
        "rules": Vec::from_iter(status.rules.iter().map(|rule| json!({"functions": rule.functions, "threshold_ns": rule.threshold_ns, "attached": rule.attached, "error": rule.error}))),
        "oldest": (status.oldest_unix_ns != 0).then_some(UnixNanos(status.oldest_unix_ns)),
    })
}

fn flattened(path: &str, value: Value) -> Vec<[String; 2]> {
    let name = path.trim_start_matches('.').to_string();
    match value {
        Value::Object(members) => members
            .into_iter()
            .flat_map(|(key, value)| flattened(&format!("{path}.{key}"), value))
            .collect(),
        Value::String(text) => vec![[name, text]],
        Value::Null => vec![[name, String::new()]],
        other => vec![[name, other.to_string()]],
    }
}

/// The sum, and then its parts in brackets.
fn by_reason(counts: &HashMap<String, u64>) -> String {
    let parts = Vec::from_iter(
        BTreeMap::from_iter(counts).into_iter().map(|(reason, count)| format!("{count} {reason}")),
    );
    let sum: u64 = counts.values().sum();
    if parts.is_empty() { sum.to_string() } else { format!("{sum} ({})", parts.join(", ")) }
}

fn lines(status: &Status) -> Vec<(&'static str, String)> {
    let mut incomplete = status.outcomes.clone();
    let [whole, no_user_stack] = [Outcome::Whole, Outcome::NoUserStack]
        .map(|outcome| incomplete.remove(outcome.code()).unwrap_or(0));
    let user_stacks = whole + incomplete.values().sum::<u64>();
    let walks = status.walks_in_kernel + status.walks_in_agent;
    let age = |unix_ns| format_duration(UnixNanos::now().since(UnixNanos(unix_ns)));
    let history = match status.oldest_unix_ns {
        0 => "none yet".into(),
        oldest => format!("{}, from {}", age(oldest), UnixNanos(oldest).local("%F %T %Z")),
    };
    let waits = match status.wait_threshold_ns {
        0 => "not recorded".into(),
        threshold => format!("recorded from {}", format_duration(threshold)),
    };
    let rules = status.rules.iter().map(|rule| {
        let state = if rule.attached > 0 {
            format!("{} functions", rule.attached)
        } else {
            format!("not in force: {}", rule.error)
        };
        ("Rule", format!("{} from {}, {state}", rule.functions, format_duration(rule.threshold_ns)))
    });
    let lines = [
        (
            "Agent",
            format!(
                "version {}, pid {}, up for {}",
                status.version,
                status.pid,
                age(status.started_unix_ns)
            ),
        ),
        ("Sampling", format!("{} at {} Hz", status.scope, status.frequency_hz)),
        (
            "Samples",
            format!(
                "{} taken, {} reported, lost {}",
                status.samples_taken,
                status.samples_reported,
                by_reason(&status.samples_lost)
            ),
        ),
        (
            "User stacks",
            format!(
                "{} whole, incomplete {}; {no_user_stack} samples had none",
                percent(whole, user_stacks),
                by_reason(&incomplete)
            ),
        ),
        (
            "Walks",
            format!(
                "{} in BPF, {} from a stack copy",
                percent(status.walks_in_kernel, walks),
                percent(status.walks_in_agent, walks)
            ),
        ),
        (
            "Kernel tables",
            format!(
                "{} of {}",
                ByteSize(status.kernel_table_bytes),
                ByteSize(status.kernel_table_limit_bytes)
            ),
        ),
        ("History", history),
        ("Waits", waits),
    ];
    lines.into_iter().chain(rules).collect()
}
