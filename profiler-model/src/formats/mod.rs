//! File and wire formats.

pub mod capture;
pub mod folded;
pub mod heatmap_svg;
pub mod pprof;
pub mod svg;
pub mod wire;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::{Detail, Totals};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Totals(TotalsFormat),
    /// It keeps each sample's time.
    Capture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TotalsFormat {
    Pprof,
    Svg,
    Folded,
}

impl Format {
    pub const ALL: [Self; 4] = [
        Self::Totals(TotalsFormat::Pprof),
        Self::Totals(TotalsFormat::Svg),
        Self::Totals(TotalsFormat::Folded),
        Self::Capture,
    ];

    fn name_and_endings(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Totals(TotalsFormat::Pprof) => ("pprof", &[".pb.gz", ".pprof"]),
            Self::Totals(TotalsFormat::Svg) => ("svg", &[".svg"]),
            Self::Totals(TotalsFormat::Folded) => ("folded", &[".folded"]),
            Self::Capture => ("capture", &[".profcap"]),
        }
    }

    pub fn name(self) -> &'static str {
        self.name_and_endings().0
    }

    pub fn endings(self) -> &'static [&'static str] {
        self.name_and_endings().1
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

    pub fn write(self, totals: &Totals, title: &str, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Pprof => pprof::write(totals, out),
            Self::Svg => svg::write(totals, title, out),
            Self::Folded => folded::write(totals, out),
        }
    }
}
