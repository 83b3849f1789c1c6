//! Stalls as JSON.

use profiler_model::views::site::{purpose, user_and_kernel_names};
use profiler_model::views::stalls::{Row, Stalls};
use profiler_model::{Labels, Stack};
use serde_json::{Value, json};

pub fn table(stalls: &Stalls) -> Value {
    let range = stalls.coverage.range.as_ref();
    let dropped = stalls
        .dropped
        .iter()
        .map(|(pid, (process, waits))| json!({"pid": pid, "process": process, "waits": waits}));
    json!({
        "from": range.map(|range| range.start),
        "until": range.map(|range| range.end),
        "covered_ns": stalls.coverage.covered_ns,
        "lost": stalls.lost(),
        "dropped": Vec::from_iter(dropped),
        "rows": Vec::from_iter(stalls.rows.iter().map(row)),
    })
}

pub fn row(row: &Row) -> Value {
    let (lead, mut json) = (&row.lead, thread(&row.lead.labels, Some(&row.lead.stack)));
    json["time"] = json!(row.range.start);
    json["duration_ns"] = row.length().into();
    (json["pids"], json["tids"]) = (json!(row.pids()), json!(row.tids()));
    (json["cause"], json["why"]) = (row.cause().name().into(), row.why().into());
    json["woken_by"] = lead.stall.woken_by.name().into();
    if let Some(culprit) = &lead.stall.culprit {
        json["culprit"] = thread(&culprit.labels, culprit.stack.as_deref());
        json["culprit"]["activity"] = json!(lead.stall.activity.as_ref().map(|(cause, stack)| {
            let [user, kernel] = user_and_kernel_names(stack);
            json!({"cause": cause.name(), "function": purpose(stack), "stack": user, "kernel_stack": kernel})
        }));
    } else {
        json["culprit"] = Value::Null;
    }
    json
}

fn thread(labels: &Labels, stack: Option<&Stack>) -> Value {
    let [user, kernel] = stack.map(user_and_kernel_names).unwrap_or_default();
    json!({
        "pid": labels.pid,
        "tid": labels.tid,
        "comm": &*labels.comm,
        "process": labels.process_name(),
        "unit": Some(&*labels.unit).filter(|unit| !unit.is_empty()),
        "function": stack.map(purpose),
        "stack": user,
        "kernel_stack": kernel,
    })
}
