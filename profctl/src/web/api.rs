//! What the page asks for. These routes serve only the page that is built in, and may change with it.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use profiler_model::formats::{TimedFormat, pprof};
use profiler_model::{Detail, Presentation, Presented, Selection, Source, Totals};
use serde_json::Value;

use super::parameters::Parameters;
use super::{events, profile, timeline};
use crate::extract;
use crate::input::Input;
use crate::source_files;

/// The chosen range, the one that it is compared with, and one function's lines.
const REMEMBERED: usize = 3;

type Asked = (Selection, Detail, Presentation);

pub struct Server {
    pub input: Input,
    pub sources: source_files::Flags,
    /// Most clicks only look at the same stacks in another way.
    recent: Mutex<Vec<(Asked, Arc<Totals>)>>,
}

impl Server {
    pub fn new(input: Input, sources: source_files::Flags) -> Self {
        Self { input, sources, recent: Mutex::default() }
    }

    pub fn totals(&self, asked: Asked) -> Result<Arc<Totals>> {
        let known = self.recent.lock().ok().and_then(|recent| {
            Some(Arc::clone(&recent.iter().find(|(other, _)| *other == asked)?.1))
        });
        if let Some(totals) = known {
            return Ok(totals);
        }
        let totals = Arc::new(Presented(&self.input, asked.2).totals(&asked.0, asked.1)?);
        // A range with no end is another one each time.
        let is_fixed = asked.0.until.is_some() || matches!(self.input, Input::File(_));
        if let Some(mut recent) = self.recent.lock().ok().filter(|_| is_fixed && !totals.is_empty())
        {
            recent.insert(0, (asked, Arc::clone(&totals)));
            recent.truncate(REMEMBERED);
        }
        Ok(totals)
    }
}

pub fn routes(server: Server) -> Router {
    Router::new()
        .route("/extent", json(timeline::extent))
        .route("/timeline", json(timeline::draw))
        .route("/events", json(events::list))
        .route("/profile", json(profile::draw))
        .route("/function", json(profile::function))
        .route("/search", json(profile::search))
        .route("/pprof", answer(as_pprof))
        .route("/capture", answer(as_capture))
        .with_state(Arc::new(server))
}

fn json(make: fn(&Server, &Parameters) -> Result<Value>) -> MethodRouter<Arc<Server>> {
    answer(move |server, parameters| Ok(serde_json::to_vec(&make(server, parameters)?)?))
}

fn answer(
    make: impl Fn(&Server, &Parameters) -> Result<Vec<u8>> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Server>> {
    get(move |State(server): State<Arc<Server>>, Query(parameters): Query<Parameters>| async move {
        let made = tokio::task::spawn_blocking(move || make(&server, &parameters)).await;
        made.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))
    })
}

fn as_pprof(Server { input, .. }: &Server, parameters: &Parameters) -> Result<Vec<u8>> {
    let (totals, mut file) =
        (extract::for_pprof(input, &parameters.chosen(), Presentation::default())?, Vec::new());
    pprof::write(&totals, &mut file).map(|()| file)
}

fn as_capture(Server { input, .. }: &Server, parameters: &Parameters) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    TimedFormat::Capture
        .write("", &mut file, |sink| extract::copy(input, &parameters.chosen(), false, sink))
        .map(|()| file)
}
