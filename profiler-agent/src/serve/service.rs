//! What gRPC and HTTP both answer from.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use profiler_model::time::{UnixNanos, nanos};
use profiler_model::{Kind, Selection, Sink, Totals};
use profiler_proto::v1;
use tokio_stream::StreamExt;
use tonic::Status;

use super::Access;
use super::streaming::{Queries, Stream};
use crate::history::History;
use crate::kernel::Monotonic;
use crate::pipeline::{Options, Shared, Statistics};
use crate::push::Progress;

/// The rings are read four times a second.
const MAX_SILENCE: Duration = Duration::from_secs(10);
const MAX_TOTALS: usize = 250_000;

/// What a reload replaces.
#[derive(Clone, Default)]
pub struct Running {
    pub options: Options,
    pub rules: Vec<v1::Rule>,
    pub statistics: Shared,
    /// Of the pipelines before the last reload.
    pub earlier: Statistics,
    pub access: Arc<Access>,
    pub listeners: Vec<String>,
    pub pushes: Vec<Progress>,
    pub reloads: u32,
    /// Why the last reload failed.
    pub config_error: String,
}

pub struct Service {
    pub history: Arc<History>,
    running: RwLock<Arc<Running>>,
    started: UnixNanos,
    queries: Queries,
}

#[derive(Debug)]
pub struct TooLarge;

impl std::fmt::Display for TooLarge {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "the result has over {MAX_TOTALS} entries; narrow it, or use `profctl export`, which has no such limit"
        )
    }
}

impl std::error::Error for TooLarge {}

/// For the results that the agent has to hold whole.
pub fn bounded_totals(read: impl FnOnce(Sink) -> Result<()>) -> Result<Totals> {
    let mut totals = Totals::default();
    read(&mut |block| {
        totals.add(block);
        if totals.len() > MAX_TOTALS { Err(TooLarge.into()) } else { Ok(()) }
    })?;
    Ok(totals)
}

impl Service {
    pub fn new(history: Arc<History>) -> Self {
        Self {
            history,
            running: RwLock::default(),
            started: UnixNanos::now(),
            queries: Queries::default(),
        }
    }

    pub fn running(&self) -> Arc<Running> {
        Arc::clone(&self.running.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn change(&self, change: impl FnOnce(&mut Running)) {
        change(Arc::make_mut(&mut self.running.write().unwrap_or_else(PoisonError::into_inner)));
    }

    pub fn is_sampling(&self) -> bool {
        Monotonic::now().since(self.running().statistics.update(|statistics| statistics.drained_at))
            < MAX_SILENCE
    }

    /// Refuses what cannot be answered, before any work is done.
    pub(super) fn check(&self, selection: &Selection) -> Result<(), Status> {
        selection.compile().map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        let running = self.running();
        let problem = match selection.kind {
            Kind::OffCpu if running.options.waits.is_none() => {
                "this agent records no waits; set off_cpu.enabled in its config, and see its log"
            }
            Kind::Call if running.rules.is_empty() => {
                "this agent has no rules for slow calls; add slow_calls to its config, or use `profctl funcslower`"
            }
            _ => return Ok(()),
        };
        Err(Status::failed_precondition(problem))
    }

    pub(super) async fn stream<T: Send + 'static>(
        &self,
        query: impl FnOnce(&History, &mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
    ) -> Result<Stream<T>, Status> {
        let history = Arc::clone(&self.history);
        self.queries.stream(move |send| query(&history, send)).await
    }

    pub(super) async fn once<T: Send + 'static>(
        &self,
        query: impl FnOnce(&History) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let mut stream = self.stream(|history, send| send(query(history)?)).await?;
        stream.next().await.unwrap_or_else(|| Err(Status::internal("the query failed")))
    }

    pub fn statistics(&self) -> Statistics {
        let running = self.running();
        running.statistics.get().after(&running.earlier)
    }

    pub(super) fn status(&self) -> v1::Status {
        let (running, statistics, history) =
            (self.running(), self.statistics(), self.history_status());
        let options = &running.options;
        v1::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_unix_ns: self.started.0,
            frequency_hz: options.frequency_hz,
            scope: options.scope.to_string(),
            samples_taken: statistics.taken,
            samples_reported: statistics.reported(),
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
