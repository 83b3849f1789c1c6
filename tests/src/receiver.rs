//! A stand-in for the receiver of pushes, in either protocol. It decodes each request, and a test
//! decides on the answer.

use std::future::{Ready, ready};
use std::io::Read;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use flate2::read::GzDecoder;
use profiler_proto::{otlp, pprof, pyroscope};
use prost::Message;
use tonic::{Code, Status};

const OTLP_PATH: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

#[derive(Clone, Debug)]
pub struct Received {
    pub authorization: String,
    /// With nothing compressed.
    pub bytes: usize,
    pub samples: u64,
    pub is_accepted: bool,
}

/// Is given the request and those before it. A refusal has its form in both protocols.
type Judge = dyn Fn(&Received, &[Received]) -> Option<(u16, Code)> + Send + Sync;

#[derive(Clone)]
struct Desk {
    judge: Arc<Judge>,
    requests: Arc<Mutex<Vec<Received>>>,
}

impl Desk {
    fn refusal(&self, headers: &HeaderMap, bytes: usize, samples: u64) -> Option<(u16, Code)> {
        let authorization =
            headers.get("authorization").map_or("", |value| value.to_str().unwrap()).into();
        let request = Received { authorization, bytes, samples, is_accepted: false };
        let mut requests = self.requests.lock().unwrap();
        let refusal = (self.judge)(&request, &requests);
        requests.push(Received { is_accepted: refusal.is_none(), ..request });
        refusal
    }

    async fn pyroscope(self, request: Request) -> StatusCode {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let (mut bytes, mut samples) = (0, 0);
        for series in pyroscope::PushRequest::decode(body).unwrap().series {
            let mut profile = Vec::new();
            bytes +=
                GzDecoder::new(&*series.samples[0].raw_profile).read_to_end(&mut profile).unwrap();
            let profile = pprof::Profile::decode(&*profile).unwrap();
            samples += profile.sample.iter().map(|sample| sample.value[0] as u64).sum::<u64>();
        }
        let refusal = self.refusal(&head.headers, bytes, samples);
        StatusCode::from_u16(refusal.map_or(200, |(status, _)| status)).unwrap()
    }

    async fn otlp(self, request: Request) -> impl IntoResponse {
        tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(self, request).await
    }
}

impl tonic::server::UnaryService<otlp::Request> for Desk {
    type Response = otlp::Response;
    type Future = Ready<Result<tonic::Response<otlp::Response>, Status>>;

    fn call(&mut self, request: tonic::Request<otlp::Request>) -> Self::Future {
        let (metadata, _, message) = request.into_parts();
        let scopes = message.resource_profiles.iter().flat_map(|resource| &resource.scope_profiles);
        let samples = scopes.flat_map(|scope| &scope.profiles).flat_map(|profile| &profile.samples);
        let samples = samples.map(|sample| sample.timestamps_unix_nano.len() as u64).sum();
        ready(match self.refusal(&metadata.into_headers(), message.encoded_len(), samples) {
            Some((_, code)) => Err(Status::new(code, "refused")),
            None => Ok(otlp::Response::default().into()),
        })
    }
}

/// It serves on loopback until it is dropped.
pub struct Receiver {
    pub url: String,
    desk: Desk,
    _runtime: tokio::runtime::Runtime,
}

impl Receiver {
    pub fn start(
        judge: impl Fn(&Received, &[Received]) -> Option<(u16, Code)> + Send + Sync + 'static,
    ) -> Self {
        let desk = Desk { judge: Arc::new(judge), requests: Arc::default() };
        let (for_otlp, for_pyroscope) = (desk.clone(), desk.clone());
        let router = axum::Router::new()
            .route(OTLP_PATH, post(|request| for_otlp.otlp(request)))
            .route("/push.v1.PusherService/Push", post(|request| for_pyroscope.pyroscope(request)));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { url, desk, _runtime: runtime }
    }

    pub fn requests(&self) -> Vec<Received> {
        self.desk.requests.lock().unwrap().clone()
    }

    pub fn accepted_samples(&self) -> u64 {
        let requests = self.requests();
        requests.iter().filter(|request| request.is_accepted).map(|request| request.samples).sum()
    }
}
