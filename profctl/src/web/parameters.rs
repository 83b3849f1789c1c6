//! The parameters of the page's requests.

use std::ops::Range;

use profiler_model::time::UnixNanos;
use profiler_model::{Frames, Kind, Presentation, Selection};

/// Times are milliseconds since 1970, which JavaScript's numbers hold exactly.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Parameters {
    from: Option<i64>,
    until: Option<i64>,
    /// The range to compare with.
    before_from: Option<i64>,
    before_until: Option<i64>,
    kind: String,
    pid: Option<u32>,
    unit: Option<String>,
    pod: Option<String>,
    /// For a file that has no pids.
    comm: Option<String>,
    focus: Option<String>,
    ignore: Option<String>,
    frames: String,
    /// What a series of the overview stands for: `unit`, `pod`, or else a process.
    pub by: String,
    pub inverted: bool,
    pub threads: bool,
    /// A function's whole name, or for a search a part of one.
    pub name: String,
    pub kernel: bool,
}

fn time(millis: i64) -> UnixNanos {
    UnixNanos(millis.saturating_mul(1_000_000))
}

pub fn millis(time: UnixNanos) -> f64 {
    (time.0 / 1000) as f64 / 1000.0
}

impl Parameters {
    pub fn chosen(&self) -> Selection {
        Selection {
            since: self.from.map(time),
            until: self.until.map(time),
            kind: Kind::ALL.into_iter().find(|kind| kind.name() == self.kind).unwrap_or_default(),
            pids: self.pid.into_iter().collect(),
            units: self.unit.iter().cloned().collect(),
            pods: self.pod.iter().cloned().collect(),
            comms: self
                .comm
                .iter()
                .map(|name| globset::escape(&name.replace('\\', "\\\\")))
                .collect(),
            focus: self.focus.iter().cloned().collect(),
            ignore: self.ignore.iter().cloned().collect(),
            ..Selection::default()
        }
    }

    pub fn before(&self) -> Option<Range<UnixNanos>> {
        Some(time(self.before_from?)..time(self.before_until?))
    }

    pub fn presentation(&self) -> Presentation {
        let frames = Frames::ALL.into_iter().find(|frames| frames.name() == self.frames);
        Presentation { frames: frames.unwrap_or(Frames::App), ..Presentation::FOR_PEOPLE }
    }
}
