//! Finds the place in a program's own code at which a stack is, above the libraries that it calls.

use std::borrow::Cow;

use crate::{Frame, FrameKind, Line, Stack};

const SYSTEM_LIBRARIES: [&str; 10] = [
    "libc.",
    "libc-",
    "libpthread",
    "librt",
    "libm.",
    "ld-",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "[vdso",
];
/// Standard libraries that are linked into the program.
const SYSTEM_FUNCTIONS: [&str; 17] = [
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "<alloc::",
    "hashbrown::",
    "<hashbrown::",
    "parking_lot",
    "runtime.",
    "runtime/",
    "internal/",
    "syscall.",
    "sync.",
    "pthread_",
    "__",
    "[",
];
/// Parts of the names of a program's own wrappers around its allocator.
const ALLOCATING_NAMES: [&str; 3] = ["malloc", "calloc", "realloc"];
const SYSTEM_SOURCES: [&str; 2] = ["/usr/include/", "/rustc/"];
/// Words in the names of a program's own wrappers around a wait.
const WAITING_WORDS: [&str; 5] = ["wait", "latch", "lock", "locks", "mutex"];
/// So many other functions may lie between two such wrappers.
const MAX_BETWEEN_WRAPPERS: usize = 1;

fn lines(stack: &Stack) -> impl Iterator<Item = (&Frame, &Line)> {
    stack.frames.iter().flat_map(|frame| frame.lines.iter().map(move |line| (&**frame, line)))
}

pub fn is_system_library(frame: &Frame) -> bool {
    let name = frame.module.as_ref().map_or("", |module| module.file_name());
    SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start))
}

/// Where the source of an interpreted frame comes from, the nearest to the program first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Program,
    Package,
    StandardLibrary,
}

/// Parts of the paths of Python, JavaScript, PHP and Ruby files, and the packages of Java's own classes.
const PACKAGE_PATHS: [&str; 4] = ["-packages/", "/node_modules/", "/vendor/", "/gems/"];
const STANDARD_PATHS: [&str; 2] = ["/lib/python", "/lib/ruby/"];
const STANDARD_PREFIXES: [&str; 8] =
    ["<frozen", "<internal:", "node:", "java/", "javax/", "jdk/", "sun/", "com/sun/"];

pub fn origin(line: &Line) -> Origin {
    let has = |parts: &[&str]| parts.iter().any(|part| line.file.contains(part));
    // A built-in function has no file.
    let is_standard =
        line.file.is_empty() || STANDARD_PREFIXES.iter().any(|start| line.file.starts_with(start));
    match () {
        () if has(&PACKAGE_PATHS) => Origin::Package,
        () if is_standard || has(&STANDARD_PATHS) => Origin::StandardLibrary,
        () => Origin::Program,
    }
}

/// The named native functions of the program and of libraries other than the system's, innermost first.
fn own_functions(stack: &Stack) -> impl Iterator<Item = &str> {
    let is_own = |(frame, line): &(&Frame, &Line)| {
        frame.kind != FrameKind::Kernel
            && !is_system_library(frame)
            && !SYSTEM_FUNCTIONS.iter().any(|start| line.function.starts_with(start))
            && !SYSTEM_SOURCES.iter().any(|start| line.file.starts_with(start))
            && !ALLOCATING_NAMES.iter().any(|part| line.function.contains(part))
            && &*line.function != "_start"
    };
    lines(stack).filter(is_own).map(|(_, line)| &*line.function)
}

fn interpreted_function(stack: &Stack) -> Option<&str> {
    let interpreted = lines(stack).filter(|(frame, line)| {
        frame.kind == FrameKind::Interpreted
            || frame.kind == FrameKind::Jit && !line.file.is_empty()
    });
    interpreted.min_by_key(|(_, line)| origin(line)).map(|(_, line)| &*line.function)
}

/// The innermost frame of the program's own code. A stack with none gets the nearest that it has.
pub fn site(stack: &Stack) -> Cow<'_, str> {
    if let Some(name) = interpreted_function(stack).or_else(|| own_functions(stack).next()) {
        return name.into();
    }
    let frames = || stack.frames.iter().filter(|frame| !frame.is_wait_state());
    let in_user_code = || frames().filter(|frame| frame.kind != FrameKind::Kernel);
    let is_scheduler = |frame: &Frame| frame.names().any(|name| name.contains("schedule"));
    let nearest = in_user_code()
        .find(|frame| !is_system_library(frame) && frame.lines.is_empty())
        .or_else(|| in_user_code().next())
        .or_else(|| frames().find(|frame| !is_scheduler(frame)));
    nearest.and_then(|frame| frame.names().next()).unwrap_or(Frame::UNKNOWN.into())
}

/// Returns the site, and whether it is in the kernel, as that of a kernel thread is.
pub fn site_row(stack: &Stack) -> (String, bool) {
    let mut frames = stack.frames.iter().filter(|frame| !frame.is_wait_state());
    let name = site(stack).into_owned();
    let in_kernel = name != Frame::UNKNOWN && frames.all(|frame| frame.kind == FrameKind::Kernel);
    (name, in_kernel)
}

/// Like [`site`], but above the program's own wrappers around a wait, which all of its waits share.
pub fn purpose(stack: &Stack) -> Cow<'_, str> {
    if interpreted_function(stack).is_some() {
        return site(stack);
    }
    let (own, mut above) = (Vec::from_iter(own_functions(stack)), 0);
    for (depth, name) in own.iter().enumerate() {
        let may_skip = if above == 0 { 0 } else { MAX_BETWEEN_WRAPPERS };
        if depth > above + may_skip {
            break;
        }
        if words(name).any(|word| WAITING_WORDS.contains(&&*word)) {
            above = depth + 1;
        }
    }
    // One function with such a name is more likely the program's logic than a layer of wrappers.
    own.get(above).filter(|_| above > 1).map_or_else(|| site(stack), |name| (*name).into())
}

/// Splits `LWLockAcquire` and `take_lock` alike, into lower case.
fn words(name: &str) -> impl Iterator<Item = String> {
    let mut spaced = String::new();
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        if character.is_uppercase() && characters.peek().is_some_and(|next| next.is_lowercase()) {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
    }
    Vec::from_iter(spaced.split_whitespace().map(String::from)).into_iter()
}

/// The names of the user frames, and of the kernel's, each from the root to the leaf.
pub fn user_and_kernel_names(stack: &Stack) -> [Vec<String>; 2] {
    let mut names = [Vec::new(), Vec::new()];
    names[0].extend(stack.outcome.is_incomplete().then(|| Stack::INCOMPLETE.into()));
    for frame in stack.frames.iter().rev().filter(|frame| !frame.is_wait_state()) {
        names[usize::from(frame.kind == FrameKind::Kernel)]
            .extend(frame.names().rev().map(Cow::into_owned));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::placed_stack as stack;

    #[test]
    fn a_site_is_above_the_kernel_and_the_standard_libraries() {
        let native = [
            "[asleep]",
            "schedule [kernel]",
            "syscall /lib/libc.so.6",
            "std::sync::Mutex::lock",
            "get",
            "main",
        ];
        assert_eq!(site(&stack(&native)), "get");
        let python = [
            "lock_acquire",
            "wait @/usr/lib/python3.11/threading.py",
            "send @/v/lib/python3.11/site-packages/a.py",
            "pay @/srv/shop.py",
            "main",
        ];
        assert_eq!(site(&stack(&python)), "pay");
        assert_eq!(
            site(&stack(&["[asleep]", "schedule [kernel]", "worker_thread [kernel]"])),
            "worker_thread"
        );
    }

    #[test]
    fn a_purpose_is_above_layers_of_wrappers_and_not_above_a_single_function() {
        let layered = [
            "WaitEventSetWait",
            "WaitLatch",
            "ProcSleep",
            "LockAcquire",
            "heap_update",
            "run",
            "main",
            "lock_all",
        ];
        assert_eq!(purpose(&stack(&layered)), "heap_update");
        assert_eq!(purpose(&stack(&["wait_for_payment", "serve"])), "wait_for_payment");
        assert_eq!(purpose(&stack(&["read_block", "clock_in", "serve"])), "read_block");
    }
}
