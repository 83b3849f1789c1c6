//! What a row of a view stands for.

use crate::{Detail, Frame, Kind, Labels};

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Function,
    /// The innermost function of the program's own code.
    Site,
    Line,
    File,
    Thread,
    Process,
    Unit,
    Container,
    Pod,
}

impl Grouping {
    pub const ALL: [Self; 9] = [
        Self::Function,
        Self::Line,
        Self::File,
        Self::Thread,
        Self::Process,
        Self::Unit,
        Self::Container,
        Self::Pod,
        Self::Site,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Site => "site",
            Self::Line => "line",
            Self::File => "file",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Unit => "unit",
            Self::Container => "container",
            Self::Pod => "pod",
        }
    }

    /// The default in views for people. Every wait ends in the same few functions of the scheduler, and
    /// most allocations in a few wrappers.
    pub fn for_people(kind: Kind) -> Self {
        if kind == Kind::Cpu { Self::Function } else { Self::Site }
    }

    pub fn needs(self) -> Detail {
        match self {
            Self::Function | Self::Site | Self::File => Detail::Functions,
            Self::Line => Detail::Lines,
            Self::Thread | Self::Process | Self::Unit | Self::Container | Self::Pod => {
                Detail::Labels
            }
        }
    }

    /// `None` for a grouping that goes by frames.
    pub fn of_labels(self, labels: &Labels) -> Option<String> {
        let or_none = |text: &str| if text.is_empty() { "[none]".into() } else { text.to_string() };
        match self {
            Self::Function | Self::Site | Self::Line | Self::File => None,
            Self::Thread => Some(format!("{} ({}/{})", labels.comm, labels.pid, labels.tid)),
            Self::Process => Some(labels.describe_process()),
            Self::Unit => Some(or_none(&labels.unit)),
            Self::Container => Some(or_none(&labels.container_id)),
            Self::Pod => Some(or_none(&labels.qualified_pod())),
        }
    }

    /// Innermost first.
    pub fn of_frame(self, frame: &Frame) -> Vec<String> {
        let named = frame.names().enumerate().map(|(depth, name)| {
            let source = frame.lines.get(depth).filter(|line| !line.file.is_empty());
            match (self, source, &frame.module) {
                (Self::Line, Some(line), _) if line.line != 0 => {
                    format!("{name} {}:{}", line.file, line.line)
                }
                (Self::File, Some(line), _) => line.file.to_string(),
                (Self::File, None, Some(module)) => module.path.to_string(),
                (Self::File, None, None) => frame.placeholder().into_owned(),
                _ => name.into_owned(),
            }
        });
        named.collect()
    }
}
