//! `/metrics`, in Prometheus's text format.
//!
//! The client library writes OpenMetrics, whose counters fail `promtool check metrics`.

use std::collections::BTreeMap;

use profiler_model::text::printable;
use profiler_model::{Cause, Kind, Outcome};

use super::Service;
use crate::health;
use crate::pipeline::LOSS_REASONS;
use crate::sys::usage::Usage;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
struct Page(String);

impl Page {
    /// A name that ends in `_total` is a counter's.
    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self.0
            .extend(series.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(String::new(), value)]);
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    let escaped = pairs.map(|(name, value)| {
        format!(
            "{name}=\"{}\"",
            value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
        )
    });
    format!("{{{}}}", escaped.join(","))
}

pub fn text(service: &Service) -> String {
    let (status, usage, mut page) = (service.status(), Usage::of("self"), Page::default());
    let count = |counts: &std::collections::HashMap<String, u64>, key: &str| {
        counts.get(key).map_or(0.0, |count| *count as f64)
    };
    page.family(
        "profiler_build_info",
        "The agent's version.",
        [(labels([("version", &status.version)]), 1.0)],
    );
    page.one("profiler_sampling", "Whether sampling is up.", service.is_sampling().into());
    page.one(
        "profiler_samples_taken_total",
        "Samples, waits and calls that BPF has taken.",
        status.samples_taken as f64,
    );
    page.one(
        "profiler_samples_reported_total",
        "Those that have reached the history.",
        status.samples_reported as f64,
    );
    let losses = Kind::OF_AGENT.into_iter().flat_map(|kind| {
        LOSS_REASONS.map(|reason| {
            (
                labels([("kind", kind.name()), ("reason", reason)]),
                count(&status.samples_lost, &kind.loss_key(reason)),
            )
        })
    });
    page.family("profiler_samples_lost_total", "Those that were lost.", losses);
    let outcomes = BTreeMap::from(
        Outcome::ALL.map(|outcome| (outcome, count(&status.outcomes, outcome.code()))),
    );
    page.family(
        "profiler_stacks_total",
        "Reported samples, by how their user stack ended.",
        outcomes.iter().map(|(outcome, count)| (labels([("outcome", outcome.code())]), *count)),
    );
    let incomplete: f64 = outcomes
        .iter()
        .filter(|(outcome, _)| outcome.is_incomplete())
        .map(|(_, count)| count)
        .sum();
    page.one(
        "profiler_whole_stacks_ratio",
        "The share of user stacks that were whole, since the start.",
        1.0 - incomplete / (outcomes[&Outcome::Whole] + incomplete).max(1.0),
    );
    let stalls = service.statistics().stalls;
    let by_cause = |values: [u64; Cause::ALL.len()], unit: f64| {
        Cause::ALL
            .map(|cause| (labels([("cause", cause.name())]), values[cause as usize] as f64 / unit))
    };
    page.family(
        "profiler_stalls_total",
        "Stalls. Threads of one process that were held up together count once.",
        by_cause(stalls.counts, 1.0),
    );
    page.family(
        "profiler_stalled_seconds_total",
        "The time for which processes had a stalled thread.",
        by_cause(stalls.nanos, 1e9),
    );
    let walks = [("kernel", status.walks_in_kernel), ("agent", status.walks_in_agent)];
    page.family(
        "profiler_walks_total",
        "Walks of user stacks, by where they finished.",
        walks.map(|(place, count)| (labels([("place", place)]), count as f64)),
    );
    page.one(
        "profiler_config_valid",
        "Whether the last reload took effect.",
        status.config_error.is_empty().into(),
    );

    page.one(
        "profiler_problems",
        "How many problems `profctl status` shows, apart from the history's.",
        status.problems.len() as f64,
    );
    // Two threads have the same stage during a reload, and each receiver has one.
    let mut stages = BTreeMap::new();
    for stage in health::stages() {
        let stalled_for = stage.stalled_for.map_or(0.0, |time| time.as_secs_f64());
        let waits_for = stage.stalled_for.and(stage.waits_for).unwrap_or_default();
        stages.insert(
            labels([("stage", stage.name), ("waits_for", &printable(&waits_for))]),
            stalled_for,
        );
    }
    page.family(
        "profiler_stage_stalled_seconds",
        "For how long a stage has made no progress. 0 below 5 s.",
        stages,
    );
    let history = status.history.unwrap_or_default();
    let tiers = |value: fn(&profiler_proto::v1::Tier) -> f64| {
        history.tiers.iter().map(move |tier| (labels([("tier", &tier.name)]), value(tier)))
    };
    page.family(
        "profiler_history_bytes",
        "Disk space of the history.",
        tiers(|tier| tier.bytes as f64),
    );
    page.family(
        "profiler_history_oldest_timestamp_seconds",
        "How far back the history reaches. 0 while it is empty.",
        tiers(|tier| tier.from_unix_ns as f64 / 1e9),
    );
    page.one(
        "profiler_history_problems",
        "Files that cannot be used, and one more while nothing can be written.",
        history.problems.len() as f64,
    );
    page.one(
        "profiler_history_samples_not_stored_total",
        "Samples that left memory before they could be written.",
        history.samples_not_stored as f64,
    );

    let pushes = |value: fn(&profiler_proto::v1::Push) -> f64| {
        status.pushes.iter().map(move |push| (labels([("url", &push.url)]), value(push)))
    };
    page.family(
        "profiler_push_samples_sent_total",
        "Samples that the receiver has taken.",
        pushes(|push| push.samples_sent as f64),
    );
    page.family(
        "profiler_push_samples_dropped_total",
        "Samples that the receiver has refused.",
        pushes(|push| push.samples_dropped as f64),
    );
    page.family(
        "profiler_push_failing",
        "Whether the last request failed.",
        pushes(|push| (!push.error.is_empty()).into()),
    );

    page.one(
        "process_start_time_seconds",
        "When the agent started.",
        status.started_unix_ns as f64 / 1e9,
    );
    page.one(
        "process_cpu_seconds_total",
        "CPU time of the agent and its parsers, outside BPF.",
        usage.cpu.as_secs_f64(),
    );
    page.one(
        "process_resident_memory_bytes",
        "Memory of the agent, and what its parsers have beside that.",
        usage.resident_bytes as f64,
    );
    page.one("process_open_fds", "Open descriptors.", usage.descriptors as f64);
    page.one(
        "profiler_bpf_memory_bytes",
        "Kernel memory of the agent's BPF maps.",
        usage.map_bytes as f64,
    );
    page.one(
        "profiler_bpf_objects",
        "The agent's BPF maps, programs and links.",
        usage.bpf_objects as f64,
    );
    page.one("process_threads", "Threads of the agent.", usage.threads as f64);
    page.0
}
