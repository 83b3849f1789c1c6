//! Tells a program's source from its runtime's plumbing.

use crate::{Frame, FrameKind};

/// The files of runtimes, up to their version.
const RUNTIME_FILES: [&str; 13] = [
    "python",
    "libpython",
    "java",
    "libjvm",
    "libjli",
    "node",
    "nodejs",
    "libnode",
    "php",
    "php-fpm",
    "libphp",
    "ruby",
    "libruby",
];
/// These also tell a runtime whose file has another name.
const RUNTIME_FUNCTIONS: [&str; 4] = ["v8::", "node::", "Builtins_", "__libc_start_"];
const THREAD_STARTS: [&str; 5] = ["_start", "start_thread", "clone", "clone3", "__clone"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    #[default]
    All,
    /// All but a runtime's own.
    App,
    /// Only those of Python, Java, JavaScript, Ruby and PHP.
    Source,
}

impl Frames {
    pub const ALL: [Self; 3] = [Self::All, Self::App, Self::Source];

    pub fn name(self) -> &'static str {
        ["all", "app", "source"][self as usize]
    }

    /// Only a stack with such a frame loses any.
    pub fn starts_at(self, frame: &Frame) -> bool {
        self != Self::All && is_source(frame)
    }

    pub fn leaves_out(self, frame: &Frame) -> bool {
        // A frame of the source whose name is unknown must not pass for its caller.
        let stays = is_source(frame)
            || frame.is_wait_state()
            || is_of_language(frame) && frame.lines.is_empty();
        match self {
            Self::All => false,
            Self::App => !stays && is_plumbing(frame),
            Self::Source => !stays,
        }
    }
}

fn is_of_language(frame: &Frame) -> bool {
    matches!(frame.kind, FrameKind::Interpreted | FrameKind::Jit)
}

fn is_source(frame: &Frame) -> bool {
    let Some(outermost) = frame.lines.last().filter(|_| is_of_language(frame)) else {
        return false;
    };
    // The JVM's stubs have no class, and the class of a lambda only passes the call on.
    let is_java = frame.module.as_ref().is_some_and(|module| &*module.path == "[java]");
    !is_java || outermost.function.contains('.') && !outermost.function.contains("$$Lambda")
}

fn is_plumbing(frame: &Frame) -> bool {
    let file = frame.module.as_ref().map_or("", |module| module.file_name());
    let stem = file
        .split(|letter: char| letter == '.' || letter.is_ascii_digit())
        .next()
        .unwrap_or_default();
    // An extension can have such a name, as in `node.napi.node`.
    let is_extension = file.ends_with(".node") || file.contains(".cpython-");
    let function = frame.lines.last().map_or("", |line| &line.function);
    is_of_language(frame)
        || frame.kind == FrameKind::Native
            && (RUNTIME_FILES.contains(&stem.trim_end_matches('-')) && !is_extension
                || RUNTIME_FUNCTIONS.iter().any(|start| function.starts_with(start))
                || THREAD_STARTS.contains(&function))
}
