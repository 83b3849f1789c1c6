//! The HTTP routes.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Semaphore;
use tonic::{Code, Status};

use super::scrape::Scrape;
use super::{Service, metrics};

pub const HEALTH: &str = "/healthz";
/// A scrape of the next seconds spends them waiting.
const MAX_SCRAPES: usize = 32;

pub fn router(service: Arc<Service>) -> Router {
    let places = Arc::new(Semaphore::new(MAX_SCRAPES));
    let profile = move |State(service): State<Arc<Service>>,
                        Query(parameters): Query<Vec<(String, String)>>| async move {
        let scrape = async {
            let _place = places.try_acquire().map_err(|_| {
                Status::resource_exhausted(format!(
                    "{MAX_SCRAPES} scrapes are under way; try again later"
                ))
            })?;
            Scrape::parse(&parameters)
                .map_err(|error| Status::invalid_argument(format!("{error:#}")))?
                .run(&service)
                .await
        };
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_DISPOSITION, "attachment; filename=\"profile.pb.gz\""),
        ];
        scrape.await.map_or_else(|status| refusal(&status), |file| (headers, file).into_response())
    };
    let metrics = |State(service): State<Arc<Service>>| async move {
        // It reads a file for each descriptor, and probes can hold thousands.
        let text = tokio::task::spawn_blocking(move || metrics::text(&service)).await;
        text.map(|text| ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let health = |State(service): State<Arc<Service>>| async move {
        if service.is_sampling() {
            (StatusCode::OK, "sampling\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not sampling\n")
        }
    };
    // A HEAD must not move a cursor.
    let profile = get(profile).head(|| async { StatusCode::METHOD_NOT_ALLOWED });
    Router::new()
        .route("/debug/pprof/profile", profile)
        .route("/metrics", get(metrics))
        .route(HEALTH, get(health))
        .with_state(service)
}

fn refusal(status: &Status) -> Response {
    let code = match status.code() {
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    // With the first of these, `go tool pprof` shows the message.
    let headers = [("x-go-pprof", "1"), ("x-content-type-options", "nosniff")];
    (code, headers, format!("{}\n", profiler_model::text::printable(status.message())))
        .into_response()
}
