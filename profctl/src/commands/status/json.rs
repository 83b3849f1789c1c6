//! The status for scripts, as JSON and as the rows of a CSV file.

use profiler_model::time::UnixNanos;
use profiler_proto::v1::{History, Push, Status, Tier};
use serde_json::{Value, json};

use super::time;

pub fn as_json(status: &Status) -> Value {
    json!({
        "version": status.version,
        "pid": status.pid,
        "started": UnixNanos(status.started_unix_ns),
        "frequency_hz": status.frequency_hz,
        "scope": status.scope,
        "samples_taken": status.samples_taken,
        "samples_reported": status.samples_reported,
        "samples_lost": status.samples_lost,
        "kinds": Value::from_iter(status.kinds.iter().map(|(name, kind)| {
            (name, json!({"taken": kind.taken, "reported": kind.reported, "lost": kind.lost, "not_stored": kind.not_stored}))
        })),
        "outcomes": status.outcomes,
        "walks_in_kernel": status.walks_in_kernel,
        "walks_in_agent": status.walks_in_agent,
        "kernel_table_bytes": status.kernel_table_bytes,
        "kernel_table_limit_bytes": status.kernel_table_limit_bytes,
        "wait_threshold_ns": status.wait_threshold_ns,
        "rules": Vec::from_iter(status.rules.iter().map(|rule| json!({"functions": rule.functions, "threshold_ns": rule.threshold_ns, "attached": rule.attached, "error": rule.error}))),
        "listeners": status.listeners,
        "pushes": Vec::from_iter(status.pushes.iter().map(push_as_json)),
        "runtimes": Vec::from_iter(status.runtimes.iter().map(|runtime| json!({
            "name": runtime.name,
            "version": runtime.version,
            "processes": runtime.processes,
            "readable": runtime.problem.is_empty(),
            "problem": runtime.problem,
        }))),
        "problems": status.problems,
        "reloads": status.reloads,
        "config_error": status.config_error,
        "oldest": time(status.oldest_unix_ns),
        "history": status.history.as_ref().map(history_as_json),
    })
}

fn history_as_json(history: &History) -> Value {
    let tier = |tier: &Tier| {
        let state = json!({
            "resolution_ns": tier.resolution_ns,
            "from": time(tier.from_unix_ns),
            "until": time(tier.until_unix_ns),
            "bytes": tier.bytes,
        });
        (tier.name.clone(), state)
    };
    json!({
        "directory": history.directory,
        "tiers": Value::from_iter(history.tiers.iter().map(tier)),
        "max_age_ns": history.max_age_ns,
        "max_bytes": history.max_bytes,
        "samples_not_stored": history.samples_not_stored,
        "problems": history.problems,
    })
}

fn push_as_json(push: &Push) -> Value {
    json!({
        "url": push.url,
        "samples_sent": push.samples_sent,
        "samples_dropped": push.samples_dropped,
        "until": time(push.until_unix_ns),
        "error": push.error,
    })
}

pub fn flattened(path: &str, value: Value) -> Vec<[String; 2]> {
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
