//! The `profiler.v1.Profiler` service, with health and reflection.

use std::sync::Arc;

use anyhow::Result;
use profiler_model::formats::{pprof, wire};
use profiler_model::time::{UnixNanos, nanos};
use profiler_model::views::top::{Grouping, Order, Table};
use profiler_model::{Detail, Kind, Selection, Source, Totals};
use profiler_proto::v1;
use profiler_proto::v1::profiler_server::{Profiler, ProfilerServer};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

use super::streaming::{Queries, Stream};
use super::{Socket, targets};
use crate::history::History;
use crate::pipeline::{Collector, Options, Shared};

const CHUNK_BYTES: usize = 256 << 10;
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub struct Service {
    history: Arc<History>,
    statistics: Shared,
    options: Options,
    rules: Vec<v1::Rule>,
    started: UnixNanos,
    queries: Queries,
}

impl Service {
    pub fn new(history: Arc<History>, collector: &Collector) -> Self {
        let rules =
            collector.tracer.iter().flat_map(|tracer| &tracer.rules).map(|state| v1::Rule {
                functions: state.rule.functions.clone(),
                threshold_ns: nanos(state.rule.threshold),
                attached: *state.attached.as_ref().unwrap_or(&0) as u32,
                error: state.attached.clone().err().unwrap_or_default(),
            });
        let (statistics, options) = (collector.statistics.clone(), collector.options.clone());
        Self {
            history,
            statistics,
            options,
            rules: rules.collect(),
            started: UnixNanos::now(),
            queries: Queries::default(),
        }
    }

    fn require(&self, kind: Kind) -> Result<(), Status> {
        let problem = match kind {
            Kind::OffCpu if self.options.waits.is_none() => {
                "this agent records no waits; set off_cpu.enabled in its config, and see its log"
            }
            Kind::Call if self.rules.is_empty() => {
                "this agent has no rules for slow calls; add slow_calls to its config, or use `profctl funcslower`"
            }
            _ => return Ok(()),
        };
        Err(Status::failed_precondition(problem))
    }

    /// A bad selection is refused before the stream starts.
    async fn query<T: Send + 'static>(
        &self,
        selection: Option<v1::Selection>,
        query: impl FnOnce(&History, &Selection, &mut dyn FnMut(T) -> Result<()>) -> Result<()>
        + Send
        + 'static,
    ) -> Result<Stream<T>, Status> {
        let checked = || -> Result<Selection> {
            let selection =
                Selection::try_from(selection.unwrap_or_default())?.ending_by(UnixNanos::now())?;
            selection.compile()?;
            Ok(selection)
        };
        let selection =
            checked().map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        self.require(selection.kind)?;
        let history = Arc::clone(&self.history);
        self.queries.stream(move |send| query(&history, &selection, send)).await
    }
}

#[tonic::async_trait]
impl Profiler for Service {
    type GetProfileStream = Stream<v1::ProfileChunk>;
    type StreamSamplesStream = Stream<v1::SampleBlock>;
    type ListFunctionsStream = Stream<v1::FunctionList>;

    async fn get_profile(
        &self,
        request: Request<v1::GetProfileRequest>,
    ) -> Result<Response<Self::GetProfileStream>, Status> {
        let stream = self.query(request.into_inner().selection, |history, selection, send| {
            let mut file = Vec::new();
            pprof::write(&bounded_totals(history, selection, Detail::Totals)?, &mut file)?;
            file.chunks(CHUNK_BYTES)
                .try_for_each(|chunk| send(v1::ProfileChunk { data: chunk.into() }))
        });
        stream.await.map(Response::new)
    }

    async fn stream_samples(
        &self,
        request: Request<v1::StreamSamplesRequest>,
    ) -> Result<Response<Self::StreamSamplesStream>, Status> {
        let detail = wire::detail(request.get_ref());
        let stream = self.query(request.into_inner().selection, move |history, selection, send| {
            let mut encoder = wire::Encoder::default();
            history.read(selection, detail, &mut |block| encoder.encode(&block, send))
        });
        stream.await.map(Response::new)
    }

    async fn list_targets(
        &self,
        request: Request<v1::ListTargetsRequest>,
    ) -> Result<Response<v1::ListTargetsResponse>, Status> {
        let stream = self.query(request.into_inner().selection, |history, selection, send| {
            send(v1::ListTargetsResponse {
                targets: targets::busiest_first(&bounded_totals(
                    history,
                    selection,
                    Detail::Labels,
                )?),
            })
        });
        stream
            .await?
            .next()
            .await
            .unwrap_or_else(|| Err(Status::internal("the query failed")))
            .map(Response::new)
    }

    async fn list_functions(
        &self,
        request: Request<v1::ListFunctionsRequest>,
    ) -> Result<Response<Self::ListFunctionsStream>, Status> {
        let v1::ListFunctionsRequest { selection, by_total, max_rows } = request.into_inner();
        let stream = self.query(selection, move |history, selection, send| {
            let table = if selection.looks_at_stacks() {
                Table::new(
                    &bounded_totals(history, selection, Detail::Functions)?,
                    Grouping::Function,
                )
            } else {
                history.functions(selection)?
            };
            let order = if by_total { Order::Total } else { Order::Own };
            let most = if max_rows == 0 { usize::MAX } else { max_rows as usize };
            wire::functions::encode(&table.ranked(order, most)).try_for_each(send)
        });
        stream.await.map(Response::new)
    }

    async fn get_status(
        &self,
        _: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        let statistics = self.statistics.get();
        let history = history_status(&self.history);
        let starts = history.tiers.iter().map(|tier| tier.from_unix_ns).filter(|start| *start != 0);
        Ok(Response::new(v1::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_unix_ns: self.started.0,
            frequency_hz: self.options.frequency_hz,
            scope: self.options.scope.to_string(),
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
            kernel_table_limit_bytes: self.options.kernel_table_bytes,
            wait_threshold_ns: self
                .options
                .waits
                .as_ref()
                .map_or(0, |waits| nanos(waits.threshold)),
            rules: self.rules.clone(),
            oldest_unix_ns: starts.min().unwrap_or(0),
            history: Some(history),
        }))
    }
}

fn history_status(history: &History) -> v1::History {
    let status = history.status();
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
        directory: history.directory.display().to_string(),
        tiers: tiers.into(),
        max_age_ns: nanos(status.retention.max_age),
        max_bytes: status.retention.max_bytes,
        samples_not_stored: status.not_stored,
        problems: status.problems,
    }
}

fn bounded_totals(history: &History, selection: &Selection, detail: Detail) -> Result<Totals> {
    const MOST: usize = 250_000;
    let mut totals = Totals::default();
    history.read(selection, detail, &mut |block| {
        totals.add(block);
        anyhow::ensure!(totals.len() <= MOST, "the result has over {MOST} entries; narrow it, or use `profctl export`, which has no such limit");
        Ok(())
    })?;
    Ok(totals)
}

/// Serves until the future is dropped.
pub async fn serve(socket: &Socket, service: Service) -> Result<()> {
    let listener = socket.listener.try_clone()?;
    listener.set_nonblocking(true)?;
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ProfilerServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(profiler_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    tonic::transport::Server::builder()
        .add_service(ProfilerServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming(UnixListenerStream::new(tokio::net::UnixListener::from_std(listener)?))
        .await?;
    Ok(())
}
