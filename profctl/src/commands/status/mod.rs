//! `profctl status`.

mod json;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use bytesize::ByteSize;
use profiler_model::Outcome;
use profiler_model::time::{UnixNanos, format_duration};
use profiler_proto::v1::{History, Push, Runtime, Status};

use self::json::{as_json, flattened};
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

fn time(unix_ns: i64) -> Option<UnixNanos> {
    (unix_ns != 0).then_some(UnixNanos(unix_ns))
}

fn remote_lines(status: &Status) -> impl Iterator<Item = (&'static str, String)> {
    let push = |Push { url, samples_sent, samples_dropped, error, .. }: &Push| {
        let failing = if error.is_empty() { String::new() } else { format!("; failing: {error}") };
        ("Push", format!("{url}: {samples_sent} samples sent, {samples_dropped} dropped{failing}"))
    };
    let stale = (!status.config_error.is_empty())
        .then(|| ("Problem", format!("the config was not reloaded: {}", status.config_error)));
    status
        .listeners
        .iter()
        .map(|listener| ("Listener", listener.clone()))
        .chain(status.pushes.iter().map(push))
        .chain(stale)
}

fn age(unix_ns: i64) -> String {
    format_duration(UnixNanos::now().since(UnixNanos(unix_ns)))
}

fn history_lines(history: &History) -> Vec<(&'static str, String)> {
    let used = ByteSize(history.tiers.iter().map(|tier| tier.bytes).sum());
    let (limit, max_age) = (ByteSize(history.max_bytes), format_duration(history.max_age_ns));
    let mut lines = vec![(
        "History",
        format!("{used} of {limit} in {}, for up to {max_age}", history.directory),
    )];
    lines.extend(history.tiers.iter().map(|tier| {
        let reach = time(tier.from_unix_ns).map_or("none yet".into(), |from| {
            format!("back {}, to {}, {}", age(from.0), from.local("%F %T %Z"), ByteSize(tier.bytes))
        });
        ("", format!("{}: {reach}", tier.name))
    }));
    let not_stored = (history.samples_not_stored > 0)
        .then(|| format!("{} samples could not be stored", history.samples_not_stored));
    lines.extend(
        history.problems.iter().cloned().chain(not_stored).map(|problem| ("Problem", problem)),
    );
    lines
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
        ("Waits", waits),
    ];
    let problems = status.problems.iter().map(|problem| ("Problem", problem.clone()));
    let mut lines = Vec::from_iter(
        problems
            .chain(lines)
            .chain(status.runtimes.iter().map(|runtime| ("Runtime", describe_runtime(runtime))))
            .chain(rules)
            .chain(status.history.iter().flat_map(history_lines))
            .chain(remote_lines(status)),
    );
    // What is wrong comes first.
    lines.sort_by_key(|(name, _)| *name != "Problem");
    lines
}

pub fn describe_runtime(Runtime { name, version, processes, problem }: &Runtime) -> String {
    let now = format!("{processes} {} now", if *processes == 1 { "process" } else { "processes" });
    match problem.split_once("; ") {
        None => format!("the frames of {name} {version} are read ({now})"),
        Some((cause, remedy)) => format!("{cause} ({now}); {remedy}"),
    }
}
