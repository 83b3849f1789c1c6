//! The `profiler.v1.Profiler` service, with health and reflection.

use std::sync::Arc;

use anyhow::Result;
use profiler_model::formats::{pprof, wire};
use profiler_model::time::UnixNanos;
use profiler_model::views::stalls::{self, Stalls};
use profiler_model::{Detail, Selection, Source};
use profiler_proto::v1;
use profiler_proto::v1::profiler_server::{Profiler, ProfilerServer};
use tonic::{Request, Response, Status};

use super::service::bounded_totals;
use super::streaming::Stream;
use super::{Service, targets};

const CHUNK_BYTES: usize = 256 << 10;
const DEFAULT_STALL_ROWS: usize = 100;
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// Refuses a bad one before any work is done.
fn selection(message: Option<v1::Selection>) -> Result<Selection, Status> {
    let checked = || {
        let selection = Selection::try_from(message.unwrap_or_default())?;
        selection.compile()?;
        selection.ending_by(UnixNanos::now())
    };
    checked().map_err(|error| Status::invalid_argument(format!("{error:#}")))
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
        let selection = selection(request.into_inner().selection)?;
        let stream = self.stream(move |history, send| {
            let mut file = Vec::new();
            pprof::write(
                &bounded_totals(|sink| history.read(&selection, Detail::Totals, sink))?,
                &mut file,
            )?;
            file.chunks(CHUNK_BYTES)
                .try_for_each(|chunk| send(v1::ProfileChunk { data: chunk.into() }))
        });
        stream.await.map(Response::new)
    }

    async fn stream_samples(
        &self,
        request: Request<v1::StreamSamplesRequest>,
    ) -> Result<Response<Self::StreamSamplesStream>, Status> {
        let (detail, selection) =
            (wire::detail(request.get_ref()), selection(request.into_inner().selection)?);
        let stream = self.stream(move |history, send| {
            let mut encoder = wire::Encoder::default();
            history.read(&selection, detail, &mut |block| encoder.encode(&block, send))
        });
        stream.await.map(Response::new)
    }

    async fn list_targets(
        &self,
        request: Request<v1::ListTargetsRequest>,
    ) -> Result<Response<v1::ListTargetsResponse>, Status> {
        let selection = selection(request.into_inner().selection)?;
        let targets = self.once(move |history| {
            Ok(targets::busiest_first(&bounded_totals(|sink| {
                history.read(&selection, Detail::Labels, sink)
            })?))
        });
        Ok(Response::new(v1::ListTargetsResponse { targets: targets.await? }))
    }

    async fn list_functions(
        &self,
        request: Request<v1::ListFunctionsRequest>,
    ) -> Result<Response<Self::ListFunctionsStream>, Status> {
        let question = wire::functions::question(request.get_ref())
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let graph = wire::functions::graph(request.get_ref());
        let selection = selection(request.into_inner().selection)?;
        let stream = self.stream(move |history, send| {
            wire::functions::encode(&history.rank(&selection, question, graph)?, question.grouping)
                .try_for_each(send)
        });
        stream.await.map(Response::new)
    }

    async fn list_stalls(
        &self,
        request: Request<v1::ListStallsRequest>,
    ) -> Result<Response<v1::StallList>, Status> {
        let v1::ListStallsRequest { selection, min_duration_ns, max_rows } = request.into_inner();
        let names_a_start = selection.as_ref().is_some_and(|asked| asked.since_unix_ns != 0);
        let mut selection = self::selection(selection)?;
        if !names_a_start {
            selection.since = selection.until.map(|until| until.minus(stalls::DEFAULT_RANGE_NS));
        }
        let most = if max_rows == 0 { DEFAULT_STALL_ROWS } else { max_rows as usize };
        let list = self.once(move |history| {
            Ok(wire::stalls::encode(&Stalls::read(history, &selection, min_duration_ns)?, most))
        });
        list.await.map(Response::new)
    }

    async fn get_status(
        &self,
        _: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        Ok(Response::new(self.status()))
    }
}

pub async fn router(service: Arc<Service>) -> Result<axum::Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ProfilerServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(profiler_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = tonic::service::Routes::new(
        ProfilerServer::from_arc(service).max_decoding_message_size(MAX_REQUEST_BYTES),
    );
    Ok(routes
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .prepare()
        .into_axum_router())
}
