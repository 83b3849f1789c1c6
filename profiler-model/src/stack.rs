//! Frames and stacks.

use std::borrow::Cow;

use crate::{Interned, Text};

/// An executable, a library, or the kernel.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: Text,
    /// In hexadecimal. Empty when the file has none.
    pub build_id: Text,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Native,
    Kernel,
    /// In code that was made at run time.
    Jit,
    /// Of a function that an interpreter runs.
    Interpreted,
}

impl FrameKind {
    /// In the order of their numbers on the wire and on disk.
    pub const ALL: [Self; 4] = [Self::Native, Self::Kernel, Self::Jit, Self::Interpreted];

    /// For formats that tell it only by the module's name, as perf or this profiler spells it.
    pub fn of_module(path: &str) -> Self {
        const IN_USER_SPACE: [&str; 8] =
            ["[vdso", "[vsyscall", "[vvar", "[uprobes", "[heap", "[stack", "[anon", "[unknown"];
        let name = path.rsplit('/').next().unwrap_or_default();
        match path {
            "[jit]" | "[node]" | "[java]" => Self::Jit,
            "[python]" | "[php]" | "[ruby]" => Self::Interpreted,
            _ if name.starts_with("perf-") && name.ends_with(".map") => Self::Jit,
            _ if path.starts_with('[')
                && !IN_USER_SPACE.iter().any(|start| path.starts_with(start)) =>
            {
                Self::Kernel
            }
            _ if name.starts_with("vmlinux") || name.ends_with(".ko") || name.contains(".ko.") => {
                Self::Kernel
            }
            _ => Self::Native,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: Text,
    /// Empty when unknown.
    pub file: Text,
    /// 0 when unknown.
    pub line: u32,
    /// The line on which the function starts. 0 when unknown.
    pub start_line: u32,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub module: Option<Interned<Module>>,
    /// The ELF virtual address.
    pub address: u64,
    /// For an address with no name: how far it is from the start of its function. 0 when unknown.
    pub into_function: u32,
    /// The innermost inlined function first. Empty when the address has no name.
    pub lines: Box<[Line]>,
}

impl Frame {
    /// The name of one of which nothing is known.
    pub const UNKNOWN: &str = "[unknown]";

    /// At least one name, innermost first.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        let unnamed = self.lines.is_empty().then(|| self.placeholder());
        self.lines.iter().map(|line| Cow::Borrowed(&*line.function)).chain(unnamed)
    }

    pub fn function_start(&self) -> u64 {
        self.address.wrapping_sub(self.into_function.into())
    }

    /// Whether it is the leaf that says in which state a thread waited.
    pub fn is_wait_state(&self) -> bool {
        self.lines
            .first()
            .is_some_and(|line| [Stack::ASLEEP, Stack::RUNNABLE].contains(&&*line.function))
    }

    /// What stands for the frame when it has no name. It is the same for all of one function.
    pub fn placeholder(&self) -> Cow<'static, str> {
        match self
            .module
            .as_ref()
            .filter(|_| matches!(self.kind, FrameKind::Native | FrameKind::Kernel))
        {
            Some(module) => format!("{}+{:#x}", module.file_name(), self.function_start()).into(),
            None => Self::UNKNOWN.into(),
        }
    }
}

/// How the walk of a user stack ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Outcome {
    Whole,
    NoUserStack,
    TooDeep,
    UnreadableStack,
    BeyondStackCopy,
    NoRule,
    Unsupported,
    UnknownMapping,
    StaleMapping,
}

impl Outcome {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 9] = [
        Self::Whole,
        Self::NoUserStack,
        Self::TooDeep,
        Self::UnreadableStack,
        Self::BeyondStackCopy,
        Self::NoRule,
        Self::Unsupported,
        Self::UnknownMapping,
        Self::StaleMapping,
    ];

    pub fn is_incomplete(self) -> bool {
        !matches!(self, Self::Whole | Self::NoUserStack)
    }

    /// Scripts read these.
    pub fn code(self) -> &'static str {
        match self {
            Self::Whole => "whole",
            Self::NoUserStack => "no_user_stack",
            Self::TooDeep => "too_deep",
            Self::UnreadableStack => "unreadable_stack",
            Self::BeyondStackCopy => "beyond_stack_copy",
            Self::NoRule => "no_rule",
            Self::Unsupported => "unsupported",
            Self::UnknownMapping => "unknown_mapping",
            Self::StaleMapping => "stale_mapping",
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Leaf first, so kernel frames come before user frames.
    pub frames: Box<[Interned<Frame>]>,
    pub outcome: Outcome,
}

impl Stack {
    /// Shown in place of the root that an incomplete stack did not reach.
    pub const INCOMPLETE: &str = "[incomplete]";
    /// The leaf of each wait is one of these two.
    pub const ASLEEP: &str = "[asleep]";
    pub const RUNNABLE: &str = "[runnable]";

    /// Takes the frames of a format that shows an incomplete stack by the name of its root.
    pub fn from_names(leaf_first: &mut Vec<Interned<Frame>>) -> Self {
        let is_mark = |root: &mut Interned<Frame>| {
            root.lines.first().is_some_and(|line| &*line.function == Self::INCOMPLETE)
        };
        let outcome = leaf_first.pop_if(is_mark).map_or(Outcome::Whole, |_| Outcome::Unsupported);
        Self { frames: leaf_first.drain(..).collect(), outcome }
    }
}
