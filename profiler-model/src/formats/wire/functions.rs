//! A table of functions as messages, with its flame graph.

use anyhow::{Context, Result};
use profiler_proto::v1;

use crate::views::top::{Grouping, Order, Question, Ranking, Row};
use crate::views::tree::{Node, Shape};
use crate::{Coverage, Frames, Presentation, Selection, Weight};

/// Even with the longest names, a message then stays below gRPC's usual 4 MiB.
const ROWS_IN_A_MESSAGE: usize = 200;

pub fn request(
    selection: &Selection,
    question: Question,
    graph: Option<Shape>,
) -> v1::ListFunctionsRequest {
    v1::ListFunctionsRequest {
        selection: Some(selection.clone().into()),
        by_total: question.order == Order::Total,
        max_rows: question.most.try_into().unwrap_or(0),
        by: question.grouping.name().into(),
        frames: question.presentation.frames.name().into(),
        short_names: question.presentation.has_short_names,
        flame_graph: graph.map(|Shape { is_inverted, by_thread }| v1::FlameShape {
            inverted: is_inverted,
            by_thread,
        }),
    }
}

pub fn graph(request: &v1::ListFunctionsRequest) -> Option<Shape> {
    request
        .flame_graph
        .map(|v1::FlameShape { inverted, by_thread }| Shape { is_inverted: inverted, by_thread })
}

pub fn question(request: &v1::ListFunctionsRequest) -> Result<Question> {
    /// An empty text means the first.
    fn named<T: Copy>(all: &[T], name: fn(T) -> &'static str, text: &str) -> Result<T> {
        let found = all.iter().copied().find(|value| text.is_empty() || name(*value) == text);
        found.with_context(|| {
            format!("this agent does not know {text:.40?}; correct it, or upgrade the agent")
        })
    }
    let frames = named(&Frames::ALL, Frames::name, &request.frames)?;
    Ok(Question {
        grouping: named(&Grouping::ALL, Grouping::name, &request.by)?,
        presentation: Presentation { frames, has_short_names: request.short_names },
        order: if request.by_total { Order::Total } else { Order::Own },
        most: if request.max_rows == 0 { usize::MAX } else { request.max_rows as usize },
    })
}

/// At least one.
pub fn encode(table: &Ranking, grouping: Grouping) -> impl Iterator<Item = v1::FunctionList> {
    let function = |Row { name, in_kernel, own, total }: &Row| v1::Function {
        name: name.clone(),
        kernel: *in_kernel,
        self_samples: own.count,
        self_ns: own.nanos,
        total_samples: total.count,
        total_ns: total.nanos,
    };
    let node = |Node { name, kernel, parent, ns, .. }: &Node| v1::FlameNode {
        name: name.to_string(),
        kernel: *kernel,
        parent: *parent as u32,
        total_ns: *ns,
    };
    let rows = table.rows.chunks(ROWS_IN_A_MESSAGE).chain(table.rows.is_empty().then_some(&[][..]));
    let nodes = table.nodes.chunks(ROWS_IN_A_MESSAGE).map(|nodes| (&[][..], nodes));
    rows.map(|rows| (rows, &[][..])).chain(nodes).map(move |(rows, nodes)| v1::FunctionList {
        functions: rows.iter().map(function).collect(),
        flame_graph: nodes.iter().map(node).collect(),
        by: grouping.name().into(),
        samples: table.sum.count,
        weight_ns: table.sum.nanos,
        incomplete_samples: table.incomplete,
        coverage: Some((&table.coverage).into()),
    })
}

pub fn decode(message: v1::FunctionList, into: &mut Ranking) {
    into.rows.extend(message.functions.into_iter().map(|function| Row {
        name: function.name,
        in_kernel: function.kernel,
        own: Weight { count: function.self_samples, nanos: function.self_ns },
        total: Weight { count: function.total_samples, nanos: function.total_ns },
    }));
    into.nodes.extend(message.flame_graph.into_iter().map(|node| Node {
        name: node.name.into(),
        kernel: node.kernel,
        parent: node.parent as usize,
        ns: node.total_ns,
        before_ns: 0,
    }));
    into.sum = Weight { count: message.samples, nanos: message.weight_ns };
    into.incomplete = message.incomplete_samples;
    into.coverage = message.coverage.map(Coverage::from).unwrap_or_default();
}
