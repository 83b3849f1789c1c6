//! The stalls that the page lists, each with the lanes of its story.

use anyhow::Result;
use profiler_model::Selection;
use profiler_model::time::UnixNanos;
use profiler_model::views::stalls::{Part, Row, Stalls};
use serde_json::{Value, json};

use crate::input::Input;
use crate::stalls;

const MAX_STALLS: usize = 50;
const MAX_PARTS: usize = 200;

pub fn list(input: &Input, selection: &Selection) -> Result<Vec<u8>> {
    let found = Stalls::read(input, selection, 0)?;
    Ok(serde_json::to_vec(&json!({
        "count": found.rows.len(),
        "notes": stalls::losses(&found),
        "rows": Vec::from_iter(found.rows.iter().take(MAX_STALLS).map(story)),
    }))?)
}

fn millis(time: UnixNanos) -> f64 {
    (time.0 / 1000) as f64 / 1000.0
}

fn story(row: &Row) -> Value {
    let part = |Part { range, labels, stall, .. }: &Part| {
        let waker = stall
            .waker
            .as_ref()
            .map(|waker| json!({"tid": waker.labels.tid, "comm": &*waker.labels.comm}));
        json!({"tid": labels.tid, "comm": &*labels.comm, "from": millis(range.start), "until": millis(range.end), "waker": waker})
    };
    let mut story = stalls::json::row(row);
    (story["from"], story["until"]) =
        (millis(row.range.start).into(), millis(row.range.end).into());
    story["parts"] = row.parts.iter().take(MAX_PARTS).map(part).collect();
    story
}
