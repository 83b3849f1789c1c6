//! What gRPC and HTTP both answer from.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use profiler_model::time::UnixNanos;
use profiler_model::{Sink, Totals};
use profiler_proto::v1;
use tokio_stream::StreamExt;
use tonic::Status;

use super::Access;
use super::streaming::{Queries, Stream};
use crate::history::History;
use crate::pipeline::{Options, SharedStatistics, Statistics};
use crate::push::Progress;
use crate::sys::Monotonic;

/// The rings are read each second at least.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// Parsers and debuginfod may each take half a minute, and a dead file system for ever.
const MAX_LAG: Duration = Duration::from_mins(2);
const MAX_TOTALS: usize = 250_000;

/// What a reload replaces.
#[derive(Clone, Default)]
pub struct Running {
    pub options: Options,
    pub rules: Vec<v1::Rule>,
    pub statistics: SharedStatistics,
    /// The counts of the pipelines that ran before the last reload.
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
    pub(super) started: UnixNanos,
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

/// Adds up a result that the agent has to hold whole, and refuses one that is too large.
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
        self.running().statistics.update(|statistics| {
            let now = Monotonic::now();
            now.since(statistics.drained_at) < MAX_SILENCE
                && now.since(statistics.named_until) < MAX_LAG
        })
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn sampling_is_down_once_the_first_or_the_last_stage_stands_still() {
        let directory = tempfile::tempdir().unwrap();
        let service =
            Service::new(History::open(directory.path(), Config::default().retention()).unwrap().0);
        let is_sampling = |ago: [Duration; 2]| {
            service.running().statistics.update(|statistics| {
                [statistics.drained_at, statistics.named_until] =
                    ago.map(|ago| Monotonic::now().minus(ago))
            });
            service.is_sampling()
        };
        assert!(is_sampling([Duration::ZERO, MAX_SILENCE]));
        assert!(!is_sampling([MAX_SILENCE, Duration::ZERO]));
        // The clock starts at boot, so nothing can be older than that.
        let has_run_so_long = Monotonic::now().since(Monotonic(0)) > MAX_LAG;
        assert!(!has_run_so_long || !is_sampling([Duration::ZERO, MAX_LAG]));
    }
}
