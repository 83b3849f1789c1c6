//! The flags that choose how stacks are shown.

use profiler_model::formats::svg::Layout;
use profiler_model::formats::{Format, TotalsFormat};
use profiler_model::views::top::Grouping;
use profiler_model::{Frames, Presentation};

use crate::one_of;

#[derive(clap::Args, Clone, Copy)]
#[group(id = "shown")]
pub struct Flags {
    /// Show every frame, all but a runtime's own, or only those of Python, Java, JavaScript, Ruby and PHP [default: app in tables and flame graphs, else all]
    #[arg(long, ignore_case = true, value_parser = one_of(&Frames::ALL, Frames::name))]
    pub frames: Option<Frames>,
    /// Split each process of a flame graph by the names of its threads
    #[arg(long)]
    pub threads: bool,
}

impl Flags {
    pub fn presentation(self, is_for_people: bool) -> Presentation {
        let usual = if is_for_people { Presentation::FOR_PEOPLE } else { Presentation::default() };
        Presentation { frames: self.frames.unwrap_or(usual.frames), ..usual }
    }

    /// A site is found among all frames, and has the name that `profctl stalls` gives it.
    pub fn for_table(self, grouping: Grouping, is_for_people: bool) -> Presentation {
        if grouping == Grouping::Site {
            Presentation::default()
        } else {
            self.presentation(is_for_people)
        }
    }

    pub fn for_file(self, format: Format) -> Presentation {
        self.presentation(format == Format::Totals(TotalsFormat::Svg))
    }

    pub fn layout(self, title: &str) -> Layout<'_> {
        Layout { title, by_thread: self.threads }
    }
}
