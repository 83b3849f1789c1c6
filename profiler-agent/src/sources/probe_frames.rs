//! A wait or a call comes with the frames of the probe that saw it, which are no part of the program's
//! own stack.

use profiler_model::{Dictionary, Frame, FrameKind, Interned, Line, Stack};

const PROBE_FRAMES: [&str; 13] = [
    "bpf_prog_",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "bpf_trampoline_",
    "bpf_get_stack",
    "finish_task_switch",
    "kprobe_",
    "kretprobe_",
    "fprobe_",
    "rethook_",
    "arch_rethook_",
    "ftrace_",
];

fn made_up(name: &str, kind: FrameKind, dictionary: &mut Dictionary) -> Interned<Frame> {
    let line = Line { function: dictionary.text(name), ..Line::default() };
    dictionary.frame(Frame {
        kind,
        module: None,
        address: 0,
        into_function: 0,
        lines: [line].into(),
    })
}

pub fn without_probe(frames: &[Interned<Frame>]) -> &[Interned<Frame>] {
    let is_probe = |frame: &&Interned<Frame>| {
        let named_so =
            |line: &Line| PROBE_FRAMES.iter().any(|prefix| line.function.starts_with(prefix));
        frame.kind == FrameKind::Kernel && frame.lines.iter().all(named_so)
    };
    &frames[frames.iter().take_while(is_probe).count()..]
}

/// The stack without the probe's frames, and with a leaf of that name if one is given.
pub fn with_leaf(
    stack: &Stack,
    leaf: Option<(&str, FrameKind)>,
    dictionary: &mut Dictionary,
) -> Interned<Stack> {
    let leaf = leaf.map(|(name, kind)| made_up(name, kind, dictionary));
    let frames = leaf.into_iter().chain(without_probe(&stack.frames).iter().cloned()).collect();
    dictionary.stack(Stack { frames, outcome: stack.outcome })
}
