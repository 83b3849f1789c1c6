//! The model as `profiler.v1` messages. The positions that messages use as references stay in here.

mod decode;
mod encode;
pub mod functions;
pub mod stalls;

pub use decode::Decoder;
pub use encode::Encoder;
use profiler_proto::v1;

use crate::time::UnixNanos;
use crate::{Coverage, Detail, Kind, Selection};

fn optional_time(nanos: i64) -> Option<UnixNanos> {
    (nanos != 0).then_some(UnixNanos(nanos))
}

fn to_number<T: PartialEq>(all: &[T], value: T) -> i32 {
    all.iter().position(|known| *known == value).expect("every variant is listed") as i32
}

fn from_number<T: Copy>(all: &[T], number: i32) -> Option<T> {
    all.get(usize::try_from(number).ok()?).copied()
}

impl From<&Coverage> for v1::Coverage {
    fn from(coverage: &Coverage) -> Self {
        let (from, until) =
            coverage.range.as_ref().map_or((0, 0), |range| (range.start.0, range.end.0));
        Self {
            from_unix_ns: from,
            until_unix_ns: until,
            covered_ns: coverage.covered_ns,
            period_ns: coverage.period_ns,
            event: coverage.event.to_string(),
            resolution_ns: coverage.resolution_ns,
            whole_run: coverage.is_whole_run,
            lost: coverage.lost.clone().into_iter().collect(),
        }
    }
}

impl From<v1::Coverage> for Coverage {
    fn from(message: v1::Coverage) -> Self {
        Self {
            range: optional_time(message.until_unix_ns)
                .map(|end| UnixNanos(message.from_unix_ns)..end),
            covered_ns: message.covered_ns,
            period_ns: message.period_ns,
            event: message.event.into(),
            resolution_ns: message.resolution_ns,
            is_whole_run: message.whole_run,
            lost: message.lost.into_iter().collect(),
        }
    }
}

/// In the order of their numbers on the wire.
const TOTALS: [Detail; 7] = [
    Detail::Totals,
    Detail::Lines,
    Detail::Functions,
    Detail::Folded,
    Detail::Labels,
    Detail::Timeline,
    Detail::Outline,
];

pub fn request(selection: &Selection, detail: Detail) -> v1::StreamSamplesRequest {
    // An agent that knows no timeline then sends each sample, which also does.
    let totals = !matches!(detail, Detail::Times | Detail::Timeline);
    let needs = if detail == Detail::Times { 0 } else { to_number(&TOTALS, detail) };
    v1::StreamSamplesRequest { selection: Some(selection.clone().into()), totals, needs }
}

pub fn detail(request: &v1::StreamSamplesRequest) -> Detail {
    match from_number(&TOTALS, request.needs).unwrap_or(Detail::Totals) {
        needs if request.totals || needs == Detail::Timeline => needs,
        _ => Detail::Times,
    }
}

impl From<Selection> for v1::Selection {
    fn from(selection: Selection) -> Self {
        let Selection {
            since,
            until,
            kind,
            pids,
            tids,
            comms,
            cgroups,
            units,
            containers,
            pods,
            namespaces,
            focus,
            ignore,
        } = selection;
        // Zero means that no time is given, so the epoch itself is sent as the nanosecond after it.
        let [since_unix_ns, until_unix_ns] =
            [since, until].map(|time| time.map_or(0, |time| if time.0 == 0 { 1 } else { time.0 }));
        let kind = to_number(&Kind::ALL, kind);
        Self {
            since_unix_ns,
            until_unix_ns,
            kind,
            pids,
            tids,
            comms,
            cgroups,
            units,
            containers,
            pods,
            namespaces,
            focus,
            ignore,
        }
    }
}

impl TryFrom<v1::Selection> for Selection {
    type Error = anyhow::Error;

    fn try_from(message: v1::Selection) -> anyhow::Result<Self> {
        let v1::Selection {
            pids,
            tids,
            comms,
            cgroups,
            units,
            containers,
            pods,
            namespaces,
            focus,
            ignore,
            ..
        } = message;
        let [since, until] = [message.since_unix_ns, message.until_unix_ns].map(optional_time);
        let Some(kind) = from_number(&Kind::ALL, message.kind) else {
            anyhow::bail!("this agent does not know sample kind {}; upgrade it", message.kind)
        };
        Ok(Self {
            since,
            until,
            kind,
            pids,
            tids,
            comms,
            cgroups,
            units,
            containers,
            pods,
            namespaces,
            focus,
            ignore,
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::examples::block;
    use crate::formats::folded::fold;
    use crate::{Block, Totals};

    fn round_trip(blocks: &[Block]) -> (Vec<v1::SampleBlock>, Totals) {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        let (mut messages, mut totals) = (Vec::new(), Totals::default());
        for block in blocks {
            let sent = encoder.encode(block, &mut |message| {
                totals.add(decoder.decode(message.clone())?);
                messages.push(message);
                Ok(())
            });
            sent.unwrap();
        }
        (messages, totals)
    }

    #[test]
    fn a_range_from_the_epoch_still_has_a_start() {
        let sent =
            v1::Selection::from(Selection { since: Some(UnixNanos(0)), ..Selection::default() });
        let received = Selection::try_from(sent).unwrap();
        assert_eq!((received.since, received.until), (Some(UnixNanos(1)), None));
    }

    #[test]
    fn a_stream_sends_each_name_once() {
        let block = block(&[("a", &["main", "f_[k]"], 3)]);
        let (messages, totals) = round_trip(&[block.clone(), block]);
        assert!(messages[1].strings.is_empty() && messages[1].stacks.is_empty());
        assert_eq!(Vec::from_iter(fold(&totals)), [("a;main;f_[k]".to_string(), 6)]);
    }

    #[test]
    fn a_large_block_is_split_into_messages_that_grpc_accepts() {
        let names: Vec<_> = (0..6000).map(|number| format!("{number:01000}")).collect();
        let stacks: Vec<_> = names.iter().map(|name| [name.as_str()]).collect();
        let block = block(&Vec::from_iter(stacks.iter().map(|stack| ("a", &stack[..], 1))));
        let (messages, totals) = round_trip(std::slice::from_ref(&block));
        assert!(
            messages.len() > 1 && messages.iter().all(|message| message.encoded_len() < 2 << 20)
        );
        assert_eq!((totals.sum().count, &totals.coverage), (6000, &block.coverage));
    }

    #[test]
    fn a_dangling_reference_is_an_error() {
        let stacks = vec![v1::Stack { frames: vec![1], outcome: 0 }];
        assert!(
            Decoder::default().decode(v1::SampleBlock { stacks, ..Default::default() }).is_err()
        );
    }
}
