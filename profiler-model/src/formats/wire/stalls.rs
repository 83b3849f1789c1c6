//! The table of stalls as a message.

use profiler_proto::v1;
use prost::Message;

use super::to_number;
use crate::views::site::{purpose, user_and_kernel_names};
use crate::views::stalls::{Row, Stalls};
use crate::{Cause, Labels, Stack};

/// gRPC clients take 4 MiB by default.
const MAX_BYTES: usize = 3 << 20;

pub fn encode(stalls: &Stalls, most: usize) -> v1::StallList {
    let mut bytes = 0;
    let fits = |row: &v1::StallRow| {
        bytes += row.encoded_len();
        bytes <= MAX_BYTES
    };
    v1::StallList {
        rows: stalls.rows.iter().take(most).map(row).take_while(fits).collect(),
        coverage: Some((&stalls.coverage).into()),
        dropped_waits: stalls.dropped.iter().map(|(pid, (_, count))| (*pid, *count)).collect(),
    }
}

fn row(row: &Row) -> v1::StallRow {
    let culprit = row.lead.stall.culprit.as_ref();
    v1::StallRow {
        from_unix_ns: row.range.start.0,
        duration_ns: row.length(),
        thread: Some(thread(&row.lead.labels, Some(&row.lead.stack))),
        tids: row.tids().into_iter().collect(),
        cause: to_number(&Cause::ALL, row.cause()),
        culprit: culprit.map(|culprit| thread(&culprit.labels, culprit.stack.as_deref())),
        why: row.why(),
    }
}

fn thread(labels: &Labels, stack: Option<&Stack>) -> v1::StallThread {
    let [user, _] = stack.map(user_and_kernel_names).unwrap_or_default();
    v1::StallThread {
        pid: labels.pid,
        tid: labels.tid,
        comm: labels.comm.to_string(),
        process: labels.process_name().into(),
        unit: labels.unit.to_string(),
        function: stack.map(purpose).unwrap_or_default().into_owned(),
        stack: user,
    }
}
