//! The page's views of stacks: the flame graph, the table, and one function in detail.

use std::sync::Arc;

use anyhow::{Result, ensure};
use profiler_model::time::format_duration;
use profiler_model::views::diff::{Change, Difference, Normalization, changes};
use profiler_model::views::listing::Listing;
use profiler_model::views::top::{Grouping, Order, Question, Ranking, Row};
use profiler_model::views::tree::{self, Node, Shape};
use profiler_model::{Coverage, Detail, Kind, Selection, Totals};
use serde_json::{Value, json};

use super::api::Server;
use super::parameters::Parameters;
use crate::input::Input;
use crate::list::annotated;
use crate::{empty, near, notes};

const MAX_ROWS: usize = 100;
/// A reason for an empty answer names flags, and the page has controls in their place.
const CONTROLS: [(&str, &str); 7] = [
    ("use --kind allocations", "choose Allocated"),
    ("use --kind off-cpu", "choose Waits"),
    ("leave out --kind", "choose CPU time"),
    ("widen --since", "zoom out"),
    ("--focus", "Focus"),
    ("--ignore", "Ignore"),
    ("see what it has with `top --by process`", "choose Every process"),
];

fn why_empty(server: &Server, selection: &Selection, totals: &Totals) -> String {
    let reason = format!("{:#}", empty::why(&server.input, selection, &totals.coverage));
    CONTROLS.iter().fold(reason, |reason, (flag, control)| reason.replace(flag, control))
}

fn stacks(server: &Server, parameters: &Parameters, selection: Selection) -> Result<Arc<Totals>> {
    server.totals((selection, Detail::Outline, parameters.presentation()))
}

fn summary(amount: String, coverage: &Coverage) -> String {
    match coverage.range.as_ref().filter(|_| coverage.is_coarse()) {
        Some(range) => format!(
            "{amount} in {}, from {}",
            format_duration(range.end.since(range.start)),
            notes::totals_by(coverage)
        ),
        None => amount,
    }
}

/// The earlier side with its scale. An error says why the two cannot be compared.
fn earlier(
    server: &Server,
    parameters: &Parameters,
    after: &Totals,
) -> Result<Option<(Arc<Totals>, f64)>> {
    let (Some(range), chosen) = (parameters.before(), parameters.chosen()) else { return Ok(None) };
    ensure!(
        range.end <= chosen.range().start || chosen.range().end <= range.start,
        "the two ranges overlap; choose a range beside the green one"
    );
    let selection = Selection { since: Some(range.start), until: Some(range.end), ..chosen };
    let before = stacks(server, parameters, selection.clone())?;
    ensure!(
        !before.is_empty(),
        "the range to compare with is empty: {}",
        why_empty(server, &selection, &before)
    );
    let scale = Normalization::Time.scale(&before, after)?;
    Ok(Some((before, scale)))
}

fn difference(difference: Difference) -> Value {
    json!({"amounts": difference.amounts, "is_real": difference.is_real})
}

fn graph_and_table(
    amount: String,
    coverage: &Coverage,
    nodes: Vec<Node>,
    rows: Vec<Change>,
) -> Value {
    let row = |row: &Change| json!({"name": row.name, "kernel": row.in_kernel, "self": difference(row.own), "total": difference(row.total)});
    json!({
        "summary": summary(amount, coverage),
        "lost": coverage.total_lost(),
        "nodes": Vec::from_iter(nodes.into_iter().map(|node| json!([node.name, node.kernel, node.parent, node.ns, node.before_ns]))),
        "rows": Vec::from_iter(rows.iter().map(row)),
    })
}

/// The agent merges a few minutes of CPU time itself, which is far quicker than sending the stacks.
fn drawn_by_agent(server: &Server, parameters: &Parameters, shape: Shape) -> Result<Option<Value>> {
    let selection = parameters.chosen();
    let Input::Agent(agent) = &server.input else { return Ok(None) };
    if selection.kind != Kind::Cpu || selection.is_long() || parameters.before().is_some() {
        return Ok(None);
    }
    let presentation = parameters.presentation();
    let question =
        Question { grouping: Grouping::Function, presentation, order: Order::Own, most: MAX_ROWS };
    let table =
        agent.rank(&selection, question, Some(shape))?.filter(|table| table.nodes.len() > 1);
    Ok(table.map(|Ranking { rows, sum, coverage, nodes, .. }| {
        let change = |Row { name, in_kernel, own, total }| {
            let [own, total] = [own, total]
                .map(|weight| Difference { amounts: [0, weight.nanos], is_real: false });
            Change { name, in_kernel, own, total }
        };
        graph_and_table(
            coverage.describe(Kind::Cpu, sum),
            &coverage,
            nodes,
            rows.into_iter().map(change).collect(),
        )
    }))
}

pub fn draw(server: &Server, parameters: &Parameters) -> Result<Value> {
    let shape = Shape { is_inverted: parameters.inverted, by_thread: parameters.threads };
    if let Some(drawn) = drawn_by_agent(server, parameters, shape)? {
        return Ok(drawn);
    }
    let selection = parameters.chosen();
    let after = stacks(server, parameters, selection.clone())?;
    if after.is_empty() {
        return Ok(json!({"empty": why_empty(server, &selection, &after)}));
    }
    let mut notes = Vec::from_iter(profiler_agent::runtimes::jit::advice(&after));
    let before = earlier(server, parameters, &after).unwrap_or_else(|error| {
        notes.push(format!("Nothing is compared, because {error:#}"));
        None
    });
    let (before, nothing) =
        (before.as_ref().map(|(totals, scale)| (&**totals, *scale)), Totals::default());
    let (sides, scale) = (
        [before.map_or(&nothing, |(totals, _)| totals), &after],
        before.map_or(1.0, |(_, scale)| scale),
    );
    // With nothing before, the largest changes are the largest functions.
    let (mut rows, nodes) = std::thread::scope(|scope| {
        let nodes = scope.spawn(|| tree::nodes(&after, before, shape));
        (
            changes(sides, scale, Grouping::for_people(selection.kind), Order::Own),
            nodes.join().unwrap_or_default(),
        )
    });
    // Either column can be sorted by.
    let mut others = rows.split_off(MAX_ROWS.min(rows.len()));
    others.sort_by_key(|row| std::cmp::Reverse(row.total.size()));
    rows.extend(others.into_iter().take(MAX_ROWS));
    let mut drawn = graph_and_table(after.describe(), &after.coverage, nodes, rows);
    drawn["notes"] = notes.into();
    drawn["change"] = before.map(|_| difference(Difference::of_sums(sides, scale))).into();
    Ok(drawn)
}

pub fn function(server: &Server, parameters: &Parameters) -> Result<Value> {
    let selection = parameters.chosen();
    // The lines of a long range would take every sample of it.
    let (is_long, detail) =
        if selection.is_long() { (true, Detail::Outline) } else { (false, Detail::Lines) };
    let totals = server.totals((selection, detail, parameters.presentation()))?;
    let function =
        Row { name: parameters.name.clone(), in_kernel: parameters.kernel, ..Row::default() };
    let mut listing = Listing::new(&totals, &function);
    [&mut listing.callers, &mut listing.callees]
        .into_iter()
        .for_each(|rows| rows.truncate(MAX_ROWS));
    let mut files = annotated::files(&listing, &totals.coverage, &server.sources, &server.input);
    for file in files.iter_mut().filter(|_| is_long) {
        file.note = Some("zoom in to 15 minutes or less for its lines".into());
    }
    let mut detail = annotated::json(&function, &listing, &files);
    detail["bare_name"] = near::bare(&function.name).into();
    Ok(detail)
}

/// The flame graph leaves out its narrowest frames, so it cannot tell the share.
pub fn search(server: &Server, parameters: &Parameters) -> Result<Value> {
    let (totals, wanted) =
        (stacks(server, parameters, parameters.chosen())?, parameters.name.to_lowercase());
    let known = std::cell::RefCell::new(foldhash::HashMap::default());
    let matching = totals.sum_where(|stack| {
        stack.frames.iter().any(|frame| {
            *known
                .borrow_mut()
                .entry(frame.clone())
                .or_insert_with(|| frame.names().any(|name| name.to_lowercase().contains(&wanted)))
        })
    });
    Ok(json!({"ns": matching.nanos}))
}
