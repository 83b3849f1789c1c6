//! What a Python thread that is not running is doing.

use profiler_common::runtimes::cpython::{Interpreter, MAX_PYTHON_THREADS, Walk};
use profiler_common::runtimes::{MAX_RUNTIME_FRAMES, RuntimeFrame};
use profiler_common::unwind::Memory;
use profiler_model::views::site::{Origin, is_system_library, origin};
use profiler_model::{Frame, FrameKind, Stack};

pub fn read_frames(
    python: &Interpreter,
    thread_pointer: u64,
    memory: &mut impl Memory,
) -> Option<(Vec<RuntimeFrame>, bool)> {
    let mut walk = Walk::begin(python, memory)?;
    (0..MAX_PYTHON_THREADS).try_for_each(|_| walk.seek(&python.layout, thread_pointer, memory));
    let frames = std::iter::from_fn(|| Some(walk.next(&python.layout, memory)?.tagged()));
    let frames = frames.take(MAX_RUNTIME_FRAMES).collect();
    Some((frames, walk.frame != 0))
}

pub fn waits_for_lock(stack: &Stack) -> bool {
    let user = || stack.frames.iter().filter(|frame| frame.kind != FrameKind::Kernel);
    let is_named = |frame: &Frame, part: &str| frame.names().any(|name| name.contains(part));
    let caller =
        user().find(|frame| !is_system_library(frame)).and_then(|frame| frame.module.as_ref());
    if !caller
        .is_some_and(|module| module.file_name().trim_start_matches("lib").starts_with("python"))
    {
        return false;
    }
    // On Linux, the GIL is the only thing for which the interpreter waits on a condition variable.
    let in_libc = || user().take_while(|frame| is_system_library(frame));
    if in_libc().any(|frame| is_named(frame, "pthread_cond_timedwait")) {
        return true;
    }
    // The standard library builds its queues and events from locks, on which idle threads wait.
    let in_c = || user().take_while(|frame| frame.kind != FrameKind::Interpreted);
    let asker = user()
        .find(|frame| frame.kind == FrameKind::Interpreted)
        .and_then(|frame| frame.lines.first());
    in_c().any(|frame| {
        is_named(frame, "PyThread_acquire_lock") || is_named(frame, "_PyParkingLot_Park")
    }) && asker.is_some_and(|line| origin(line) != Origin::StandardLibrary)
}
