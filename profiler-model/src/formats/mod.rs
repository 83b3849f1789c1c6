//! File and wire formats.

pub mod folded;
pub mod pprof;
pub mod svg;
pub mod wire;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::Totals;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Pprof,
    Svg,
    Folded,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Pprof, Self::Svg, Self::Folded];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pprof => "pprof",
            Self::Svg => "svg",
            Self::Folded => "folded",
        }
    }

    pub fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Pprof => &[".pb.gz", ".pprof"],
            Self::Svg => &[".svg"],
            Self::Folded => &[".folded"],
        }
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Self::ALL.into_iter().find(|format| format.endings().iter().any(|end| name.ends_with(end)))
    }

    pub fn write(self, totals: &Totals, title: &str, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Pprof => pprof::write(totals, out),
            Self::Svg => svg::write(totals, title, out),
            Self::Folded => folded::write(totals, out),
        }
    }
}
