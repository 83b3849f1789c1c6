//! What `profctl status` and `/metrics` show.

use profiler_model::Kind;
use profiler_model::time::nanos;
use profiler_proto::v1;

use super::Service;
use crate::push::Progress;
use crate::runtimes::census;
use crate::{health, logging};

impl Service {
    pub(super) fn status(&self) -> v1::Status {
        let (running, statistics, history) =
            (self.running(), self.statistics(), self.history_status());
        let options = &running.options;
        let not_stored = self.history.not_stored();
        let counts = |kind: Kind| v1::KindCounts {
            taken: statistics.taken[kind as usize],
            reported: statistics.reported[kind as usize],
            lost: statistics.lost_of(kind),
            not_stored: not_stored[kind as usize],
        };
        let unlogged = Some(logging::dropped_lines()).filter(|lines| *lines > 0).map(|lines| {
            format!("{lines} lines are missing from the log, because nothing read standard error; check the journal")
        });
        v1::Status {
            kinds: Kind::OF_AGENT
                .into_iter()
                .map(|kind| (kind.name().into(), counts(kind)))
                .collect(),
            selects_pods: true,
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_unix_ns: self.started.0,
            frequency_hz: statistics.frequency_hz,
            scope: options.scope.to_string(),
            samples_taken: statistics.taken.iter().sum(),
            samples_reported: statistics.reported.iter().sum(),
            outcomes: statistics
                .outcomes
                .iter()
                .map(|(outcome, count)| (outcome.code().into(), *count))
                .collect(),
            samples_lost: statistics.lost.into_iter().collect(),
            walks_in_kernel: statistics.walks_in_kernel,
            walks_in_agent: statistics.walks_in_agent,
            kernel_table_bytes: statistics.kernel_table_bytes,
            kernel_table_limit_bytes: options.kernel_table_bytes,
            wait_threshold_ns: options.waits.as_ref().map_or(0, |waits| nanos(waits.threshold)),
            rules: running.rules.clone(),
            oldest_unix_ns: history
                .tiers
                .iter()
                .map(|tier| tier.from_unix_ns)
                .filter(|start| *start != 0)
                .min()
                .unwrap_or(0),
            history: Some(history),
            listeners: running.listeners.clone(),
            pushes: running.pushes.iter().map(Progress::get).collect(),
            problems: health::problems().into_iter().chain(unlogged).collect(),
            runtimes: Vec::from_iter(census::found().into_iter().map(|(found, processes)| {
                v1::Runtime {
                    name: found.name.into(),
                    version: found.version,
                    processes: processes as u32,
                    problem: found.problem.unwrap_or_default(),
                }
            })),
            reloads: running.reloads,
            config_error: running.config_error.clone(),
        }
    }

    fn history_status(&self) -> v1::History {
        let status = self.history.status();
        let tiers = status.tiers.map(|(tier, range, bytes)| {
            let (from_unix_ns, until_unix_ns) =
                range.map_or((0, 0), |range| (range.start.0, range.end.0));
            v1::Tier {
                name: tier.name().into(),
                resolution_ns: tier.resolution_ns(),
                from_unix_ns,
                until_unix_ns,
                bytes,
            }
        });
        v1::History {
            directory: self.history.directory.display().to_string(),
            tiers: tiers.into(),
            max_age_ns: nanos(status.retention.max_age),
            max_bytes: status.retention.max_bytes,
            samples_not_stored: status.not_stored,
            problems: status.problems,
        }
    }
}
