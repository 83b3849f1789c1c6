//! The stalls, the slow calls and the OOM kills that the page marks and lists.

use anyhow::Result;
use profiler_model::views::resident::oom_kills;
use profiler_model::views::site::user_and_kernel_names;
use profiler_model::views::stalls::{Part, Row, Stalls};
use profiler_model::{Detail, Kind, Sample, Selection, Source};
use serde_json::{Value, json};

use super::api::Server;
use super::parameters::{Parameters, millis};
use crate::{calls, stalls};

const MAX_STALLS: usize = 200;
const MAX_PARTS: usize = 200;
const MAX_CALLS: usize = 500;

pub fn list(Server { input, .. }: &Server, parameters: &Parameters) -> Result<Value> {
    let selection = parameters.chosen();
    // The other views still work if the stalls cannot be listed.
    let (notes, found) = match Stalls::read_with(Detail::Timeline, input, &selection, 0) {
        Ok(found) => (stalls::losses(&found), found),
        Err(error) => (vec![format!("{error:#}")], Stalls::default()),
    };
    let has_kills = input.known_kinds()?.contains(&Kind::OomKill);
    let kills = if has_kills { oom_kills(input, &selection)? } else { Vec::new() };
    // A rule that is gone may have left calls in the history.
    let (mut slow, mut call_count) = (Vec::new(), 0);
    input.read(&Selection { kind: Kind::Call, ..selection }, Detail::Timeline, &mut |block| {
        call_count += block.samples.len();
        slow.extend(block.samples);
        slow.sort_by_key(|call| std::cmp::Reverse(call.weight.nanos));
        slow.truncate(MAX_CALLS);
        Ok(())
    })?;
    Ok(json!({
        "notes": notes,
        "stall_count": found.rows.len(),
        "stalls": Vec::from_iter(found.rows.iter().take(MAX_STALLS).map(story)),
        "kills": Vec::from_iter(kills.iter().take(MAX_CALLS).filter_map(kill)),
        "call_count": call_count,
        "calls": Vec::from_iter(slow.iter().filter_map(call)),
    }))
}

fn kill(sample: &Sample) -> Option<Value> {
    let (mut kill, time) = (crate::commands::memory::kill_json(sample), millis(sample.time?));
    (kill["from"], kill["until"]) = (time.into(), time.into());
    Some(kill)
}

fn call(sample: &Sample) -> Option<Value> {
    let (range, [stack, kernel_stack], labels) =
        (sample.interval()?, user_and_kernel_names(&sample.stack), &sample.labels);
    Some(json!({
        "from": millis(range.start),
        "until": millis(range.end),
        "duration_ns": sample.weight.nanos,
        "on_cpu_ns": calls::split(sample).map(|(on_cpu, _)| on_cpu),
        "function": calls::function(sample),
        "pid": labels.pid,
        "tid": labels.tid,
        "comm": &*labels.comm,
        "stack": stack,
        "kernel_stack": kernel_stack,
    }))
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
