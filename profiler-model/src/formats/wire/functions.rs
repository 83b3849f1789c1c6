//! A table of functions as messages.

use profiler_proto::v1;

use crate::views::top::{Ranking, Row};
use crate::{Coverage, Weight};

/// Even with the longest names, a message then stays below gRPC's usual 4 MiB.
const ROWS_IN_A_MESSAGE: usize = 200;

/// At least one.
pub fn encode(table: &Ranking) -> impl Iterator<Item = v1::FunctionList> {
    let function = |Row { name, in_kernel, own, total }: &Row| v1::Function {
        name: name.clone(),
        kernel: *in_kernel,
        self_samples: own.count,
        self_ns: own.nanos,
        total_samples: total.count,
        total_ns: total.nanos,
    };
    let parts =
        table.rows.chunks(ROWS_IN_A_MESSAGE).chain(table.rows.is_empty().then_some(&[][..]));
    parts.map(move |rows| v1::FunctionList {
        functions: rows.iter().map(function).collect(),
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
    into.sum = Weight { count: message.samples, nanos: message.weight_ns };
    into.incomplete = message.incomplete_samples;
    into.coverage = message.coverage.map(Coverage::from).unwrap_or_default();
}
