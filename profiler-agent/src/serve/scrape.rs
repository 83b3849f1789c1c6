//! `/debug/pprof/profile`: the next seconds, a past range, or all since a cursor.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use profiler_model::formats::pprof;
use profiler_model::time::{UnixNanos, nanos, parse_time};
use profiler_model::{Detail, Kind, Selection, Source};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::Service;
use super::cursor::{self, CHUNK_BYTES};
use super::service::bounded_totals;

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;
/// How long to wait for the last samples of a range. Scrapers allow 3 s beyond what they ask for.
const MAX_LAG: Duration = Duration::from_secs(2);
const MAX_CURSOR_BYTES: usize = 64;

pub struct Scrape {
    selection: Selection,
    seconds: u64,
    cursor: Option<String>,
}

impl Scrape {
    /// Scrapers add parameters of their own, so unknown ones are ignored.
    pub fn parse(parameters: &[(String, String)]) -> Result<Self> {
        let (mut selection, mut seconds, mut cursor, now) =
            (Selection::default(), DEFAULT_SECONDS, None, jiff::ZonedDateTime::now());
        for (name, value) in parameters {
            let number = || {
                value
                    .parse::<u32>()
                    .ok()
                    .with_context(|| format!("{name}={value} is not a whole number; correct it"))
            };
            // An offset's `+` arrives as a space unless it is escaped.
            let time = || {
                parse_time(value, &now)
                    .or_else(|error| parse_time(&value.replace(' ', "+"), &now).map_err(|_| error))
                    .map(Some)
            };
            match name.as_str() {
                "seconds" => seconds = number()?.into(),
                "since" => selection.since = time()?,
                "until" => selection.until = time()?,
                "cursor" => cursor = Some(value.clone()),
                "kind" => {
                    selection.kind = [Kind::Cpu, Kind::OffCpu]
                        .into_iter()
                        .find(|kind| kind.name().eq_ignore_ascii_case(value))
                        .with_context(|| {
                            format!("there is no kind {value}; choose cpu or off-cpu")
                        })?
                }
                "pid" => selection.pids.push(number()?),
                "tid" => selection.tids.push(number()?),
                "comm" => selection.comms.push(value.clone()),
                "cgroup" => selection.cgroups.push(value.clone()),
                "unit" => selection.units.push(value.clone()),
                "container" => selection.containers.push(value.clone()),
                "pod" => selection.pods.push(value.clone()),
                "namespace" => selection.namespaces.push(value.clone()),
                "focus" => selection.focus.push(value.clone()),
                "ignore" => selection.ignore.push(value.clone()),
                _ => {}
            }
        }
        ensure!(
            (1..=MAX_SECONDS).contains(&seconds),
            "seconds is {seconds}; choose 1 to {MAX_SECONDS}, or ask for the past with since="
        );
        selection.compile()?;
        let is_past = selection.since.or(selection.until).is_some();
        if let Some(name) = &cursor {
            ensure!(
                (1..=MAX_CURSOR_BYTES).contains(&name.len()),
                "a cursor's name has 1 to {MAX_CURSOR_BYTES} bytes; choose another"
            );
            ensure!(!is_past, "a cursor has its own range; leave out since= and until=");
        }
        Ok(Self {
            selection: if is_past {
                selection.ending_by(now.timestamp().into())?
            } else {
                selection
            },
            seconds,
            cursor,
        })
    }

    pub async fn run(mut self, service: &Service) -> Result<Response, Status> {
        // The past may have waits whatever the config says now.
        if self.selection.kind == Kind::OffCpu
            && self.selection.since.is_none()
            && service.running().options.waits.is_none()
        {
            return Err(Status::failed_precondition(
                "this agent records no waits; set off_cpu.enabled in its config, and see its log",
            ));
        }
        if let Some(name) = &self.cursor {
            return cursor::scrape(service, name, self.selection).await.map(Response::new);
        }
        if self.selection.since.is_none() {
            let (since, length) = (UnixNanos::now(), Duration::from_secs(self.seconds));
            (self.selection.since, self.selection.until) =
                (Some(since), Some(since.plus(nanos(length))));
            sleep(length).await;
            let deadline = Instant::now() + MAX_LAG;
            while service.history.newest() < self.selection.until && Instant::now() < deadline {
                sleep(Duration::from_millis(50)).await;
            }
        }
        let file = service.once(move |history| {
            let totals =
                bounded_totals(|sink| history.read(&self.selection, Detail::Totals, sink))?;
            let mut file = Vec::new();
            pprof::write(&totals, &mut file).map(|()| Bytes::from(file))
        });
        // It goes in chunks, so that the connection counts as busy until the last is written.
        let file = file.await?;
        let length = file.len();
        let chunks = (0..length).step_by(CHUNK_BYTES).map(move |start| {
            Ok::<_, Infallible>(file.slice(start..length.min(start + CHUNK_BYTES)))
        });
        let body = Body::from_stream(tokio_stream::iter(chunks));
        Ok(([(header::CONTENT_LENGTH, length)], body).into_response())
    }
}
