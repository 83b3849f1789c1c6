//! What the page asks for. These routes serve only the page that is built in, and may change with it.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use profiler_model::formats::pprof;
use profiler_model::time::{UnixNanos, format_duration};
use profiler_model::views::diff::{Normalization, changes};
use profiler_model::views::heatmap::{CELL_NS, Heatmap};
use profiler_model::views::top::{Grouping, Order};
use profiler_model::views::tree;
use profiler_model::{Detail, Kind, Selection, Source, Totals};
use serde_json::{Value, json};

use crate::calls;
use crate::input::Input;
use crate::notes;

const MAX_ROWS: usize = 200;
const MAX_CALLS: usize = 500;

/// Times are milliseconds since 1970, which JavaScript's numbers hold exactly.
#[derive(serde::Deserialize)]
struct Parameters {
    from: Option<i64>,
    until: Option<i64>,
    /// The range to compare with.
    before_from: Option<i64>,
    before_until: Option<i64>,
    kind: Option<String>,
    pid: Option<u32>,
    unit: Option<String>,
    #[serde(default)]
    inverted: bool,
}

impl Parameters {
    fn selection(&self, from: Option<i64>, until: Option<i64>) -> Selection {
        let [since, until] = [from, until]
            .map(|time| time.map(|millis| UnixNanos(millis.saturating_mul(1_000_000))));
        let kind = if self.kind.as_deref() == Some(Kind::OffCpu.name()) {
            Kind::OffCpu
        } else {
            Kind::Cpu
        };
        Selection {
            since,
            until,
            kind,
            pids: self.pid.into_iter().collect(),
            units: self.unit.iter().cloned().collect(),
            ..Selection::default()
        }
    }

    fn chosen(&self) -> Selection {
        self.selection(self.from, self.until)
    }
}

pub fn routes(input: Arc<Input>) -> Router {
    Router::new()
        .route("/timeline", answer(timeline))
        .route(
            "/stalls",
            answer(|input, parameters| super::stalls::list(input, &parameters.chosen())),
        )
        .route("/profile", answer(profile))
        .route("/pprof", answer(download))
        .with_state(input)
}

fn answer(make: fn(&Input, &Parameters) -> Result<Vec<u8>>) -> MethodRouter<Arc<Input>> {
    get(move |State(input): State<Arc<Input>>, Query(parameters): Query<Parameters>| async move {
        let made = tokio::task::spawn_blocking(move || make(&input, &parameters)).await;
        made.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))
    })
}

fn timeline(input: &Input, parameters: &Parameters) -> Result<Vec<u8>> {
    let selection = parameters.chosen();
    let mut map = Heatmap::default();
    // A file with no times, or with too long a range, still has a flame graph.
    let drawn = input.read(&selection, Detail::Times, &mut |block| map.add(&block));
    let problem = match (drawn, input) {
        (Err(error), Input::File(_)) => format!("No heat map: {error:#}"),
        (drawn, _) => drawn.map(|()| String::new())?,
    };
    let seconds = if problem.is_empty() { map.seconds() } else { 0..0 };
    let kinds = input.kinds()?;
    let mut slow = Vec::new();
    if kinds.contains(&Kind::Call) {
        input.read(
            &Selection { kind: Kind::Call, ..selection.clone() },
            Detail::Times,
            &mut |block| {
                slow.extend(block.samples);
                slow.sort_by_key(|call| std::cmp::Reverse(call.weight.nanos));
                slow.truncate(MAX_CALLS);
                Ok(())
            },
        )?;
    }
    let call = |call: &profiler_model::Sample| json!({"until": call.time.map(|time| time.0 / 1_000_000), "ns": call.weight.nanos, "name": calls::function(call), "comm": &*call.labels.comm});
    let everything = input
        .totals(&Selection { pids: Vec::new(), units: Vec::new(), ..selection }, Detail::Labels)?;
    Ok(serde_json::to_vec(&json!({
        "event": &*map.coverage.event,
        "is_file": matches!(input, Input::File(_)),
        "problem": problem,
        "from": seconds.start * 1000,
        "cell_ms": CELL_NS / 1_000_000,
        "columns": Vec::from_iter(seconds.map(|second| map.column(second).to_vec())),
        "calls": Vec::from_iter(slow.iter().map(call)),
        "targets": targets(&everything),
    }))?)
}

/// Units and then processes, the busiest first.
fn targets(totals: &Totals) -> Vec<Value> {
    let mut sums = std::collections::BTreeMap::<_, u64>::new();
    for ((_, labels, _), weight) in totals.iter() {
        let unit = (!labels.unit.is_empty()).then_some((None, &*labels.unit));
        unit.into_iter()
            .chain([(Some(labels.pid), labels.process_name())])
            .for_each(|key| *sums.entry(key).or_default() += weight.nanos);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|((pid, _), nanos)| (pid.is_some(), std::cmp::Reverse(*nanos)));
    sums.into_iter()
        .take(2 * MAX_ROWS)
        .map(|((pid, name), nanos)| json!({"pid": pid, "name": name, "ns": nanos}))
        .collect()
}

fn summary(totals: &Totals) -> String {
    match totals.coverage.range.as_ref().filter(|_| totals.coverage.is_coarse()) {
        Some(range) => {
            let length = format_duration(range.end.since(range.start));
            format!(
                "{} in the {length} around it, from {}",
                totals.describe(),
                notes::totals_by(&totals.coverage)
            )
        }
        None => totals.describe(),
    }
}

fn profile(input: &Input, parameters: &Parameters) -> Result<Vec<u8>> {
    let after = input.totals(&parameters.chosen(), Detail::Folded)?;
    let before = parameters
        .before_from
        .map(|from| {
            input.totals(&parameters.selection(Some(from), parameters.before_until), Detail::Folded)
        })
        .transpose()?;
    let scale = before
        .as_ref()
        .map_or(1.0, |before| Normalization::Time.scale(before, &after).unwrap_or(1.0));
    let grouping = Grouping::for_people(parameters.chosen().kind);
    let nothing = Totals::default();
    // With nothing before, the largest changes are the largest functions. Either column can be sorted by.
    let ranked = |order| {
        changes([before.as_ref().unwrap_or(&nothing), &after], scale, grouping, order)
            .into_iter()
            .take(MAX_ROWS)
    };
    let mut rows = Vec::from_iter(ranked(Order::Own));
    let by_total = Vec::from_iter(ranked(Order::Total).filter(|row| !rows.contains(row)));
    rows.extend(by_total);
    Ok(serde_json::to_vec(&json!({
        "summary": summary(&after),
        "lost": after.coverage.total_lost(),
        "advice": profiler_agent::runtimes::jit::advice(&after),
        "nodes": tree::nodes(&after, before.as_ref().map(|before| (before, scale)), parameters.inverted),
        "rows": Vec::from_iter(rows.iter().map(|row| json!({"name": row.name, "kernel": row.in_kernel, "self": row.own, "total": row.total}))),
    }))?)
}

fn download(input: &Input, parameters: &Parameters) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    pprof::write(&input.totals(&parameters.chosen(), Detail::Totals)?, &mut file).map(|()| file)
}
