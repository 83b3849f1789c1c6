//! File and wire formats.

pub mod capture;
pub mod detect;
mod firefox;
pub mod folded;
pub mod heatmap_svg;
pub mod heatmap_text;
pub mod intake;
mod lines;
pub mod perf_script;
pub mod pprof;
#[cfg(test)]
mod round_trips;
pub mod svg;
pub mod wire;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::{Detail, Sink, Totals};

pub const NO_BYTES: &str = "this format cannot hold memory; write a capture, pprof, svg or folded";
const NO_TIMES: &str = "these samples are totals with no times; write pprof, svg or folded";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Totals(TotalsFormat),
    Timed(TimedFormat),
}

/// These keep each sample's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimedFormat {
    Capture,
    PerfScript,
    Firefox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TotalsFormat {
    Pprof,
    Svg,
    Folded,
}

impl Format {
    pub const ALL: [Self; 6] = [
        Self::Totals(TotalsFormat::Pprof),
        Self::Totals(TotalsFormat::Svg),
        Self::Totals(TotalsFormat::Folded),
        Self::Timed(TimedFormat::PerfScript),
        Self::Timed(TimedFormat::Firefox),
        Self::Timed(TimedFormat::Capture),
    ];

    fn name_and_endings(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Totals(TotalsFormat::Pprof) => ("pprof", &[".pb.gz", ".pprof"]),
            Self::Totals(TotalsFormat::Svg) => ("svg", &[".svg"]),
            Self::Totals(TotalsFormat::Folded) => ("folded", &[".folded"]),
            Self::Timed(TimedFormat::PerfScript) => ("perf-script", &[".stacks", ".stacks.gz"]),
            Self::Timed(TimedFormat::Firefox) => ("firefox", &[".json", ".json.gz"]),
            Self::Timed(TimedFormat::Capture) => ("capture", &[".profcap"]),
        }
    }

    pub fn name(self) -> &'static str {
        self.name_and_endings().0
    }

    pub fn endings(self) -> &'static [&'static str] {
        self.name_and_endings().1
    }

    /// Whether it is gzipped whatever its file is called.
    pub fn is_packed(self) -> bool {
        matches!(self, Self::Totals(TotalsFormat::Pprof) | Self::Timed(TimedFormat::Capture))
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Self::ALL.into_iter().find(|format| format.endings().iter().any(|end| name.ends_with(end)))
    }
}

impl TotalsFormat {
    pub fn needs(self) -> Detail {
        if self == Self::Pprof { Detail::Totals } else { Detail::Folded }
    }

    pub fn write(self, totals: &Totals, layout: svg::Layout, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Pprof => pprof::write(totals, out),
            Self::Svg => svg::write(totals, layout, out),
            Self::Folded => folded::write(totals, out),
        }
    }
}

impl TimedFormat {
    /// `blocks` hands all that goes into the file to the sink that it is given.
    pub fn write(
        self,
        title: &str,
        out: &mut dyn Write,
        blocks: impl FnOnce(Sink) -> Result<()>,
    ) -> Result<()> {
        if self == Self::Capture {
            return capture::write(out, blocks);
        }
        let of_time = |sink: Sink| {
            blocks(&mut |block| {
                ensure!(!block.coverage.counts_bytes(), NO_BYTES);
                sink(block)
            })
        };
        if self == Self::PerfScript {
            perf_script::write(out, of_time)
        } else {
            firefox::write(out, title, of_time)
        }
    }
}
