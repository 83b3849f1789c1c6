//! Makes samples of the model from named events. A wait or a call comes with the frames of the
//! probe that saw it, which are no part of the program's own stack.

use std::sync::Arc;

use profiler_model::{
    Call, Dictionary, Frame, FrameKind, Interned, Line, Sample, Stack, Text, Weight,
};

use crate::events::Occasion;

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

pub struct Shaper {
    /// By the number that events carry, with whether it is in the kernel.
    functions: Vec<(Text, bool)>,
}

fn made_up(name: &str, kind: FrameKind, dictionary: &mut Dictionary) -> Interned<Frame> {
    let line = Line { function: dictionary.text(name), ..Line::default() };
    dictionary.frame(Frame { kind, module: None, address: 0, lines: [line].into() })
}

fn is_called(frame: &Frame, name: &str) -> bool {
    frame.lines.last().is_some_and(|line| &*line.function == name)
}

fn without_probe(frames: &[Interned<Frame>]) -> &[Interned<Frame>] {
    let is_probe = |frame: &&Interned<Frame>| {
        let named_so =
            |line: &Line| PROBE_FRAMES.iter().any(|prefix| line.function.starts_with(prefix));
        frame.kind == FrameKind::Kernel && frame.lines.iter().all(named_so)
    };
    &frames[frames.iter().take_while(is_probe).count()..]
}

/// A timed call's stack is taken as of the function's first instruction. That may belong to a
/// function that was inlined there, and the call was not of that one.
fn without_inlined_leaf(stack: &Interned<Stack>, dictionary: &mut Dictionary) -> Interned<Stack> {
    let Some((leaf, callers)) = stack.frames.split_first().filter(|(leaf, _)| leaf.lines.len() > 1)
    else {
        return stack.clone();
    };
    let lines = leaf.lines.last().cloned().into_iter().collect();
    let leaf = dictionary.frame(Frame { module: leaf.module.clone(), lines, ..**leaf });
    let frames = [leaf].into_iter().chain(callers.iter().cloned()).collect();
    dictionary.stack(Stack { frames, outcome: stack.outcome })
}

impl Shaper {
    pub fn new(functions: &[(String, bool)]) -> Self {
        Self {
            functions: functions
                .iter()
                .map(|(name, in_kernel)| (name.as_str().into(), *in_kernel))
                .collect(),
        }
    }

    /// `sample` has the stack as it was taken, and the whole weight.
    pub fn shape(
        &self,
        occasion: Occasion,
        sample: Sample,
        dictionary: &mut Dictionary,
        into: &mut Vec<Sample>,
    ) {
        let with_leaf = |leaf: Option<Interned<Frame>>, dictionary: &mut Dictionary| {
            let frames = leaf
                .into_iter()
                .chain(without_probe(&sample.stack.frames).iter().cloned())
                .collect();
            dictionary.stack(Stack { frames, outcome: sample.stack.outcome })
        };
        match occasion {
            Occasion::Tick => into.push(sample),
            Occasion::Wait { runnable_ns } => {
                let runnable = runnable_ns.min(sample.weight.nanos);
                let asleep = sample.weight.nanos - runnable;
                // A thread is woken before it is runnable. The wait counts once, in its larger part.
                let parts = [
                    (Stack::ASLEEP, asleep, runnable, asleep >= runnable),
                    (Stack::RUNNABLE, runnable, 0, asleep < runnable),
                ];
                for (state, nanos, after, counts) in parts.into_iter().filter(|part| part.1 > 0) {
                    let stack =
                        with_leaf(Some(made_up(state, FrameKind::Native, dictionary)), dictionary);
                    let (time, weight) = (
                        sample.time.map(|time| time.minus(after)),
                        Weight { count: counts.into(), nanos },
                    );
                    into.push(Sample { time, stack, weight, ..sample.clone() });
                }
            }
            Occasion::Call { function, cpu, off_cpu_ns } => {
                let (function, in_kernel) =
                    self.functions.get(function as usize).cloned().unwrap_or_default();
                // When a kernel function's return probe runs, the function has left the stack.
                let is_missing = without_probe(&sample.stack.frames)
                    .first()
                    .is_some_and(|leaf| in_kernel && !is_called(leaf, &function));
                let stack = with_leaf(
                    is_missing.then(|| made_up(&function, FrameKind::Kernel, dictionary)),
                    dictionary,
                );
                // A call that is only traced has no duration, and its one frame is its caller.
                let is_timed = sample.weight.nanos > 0;
                let stack = if is_timed { without_inlined_leaf(&stack, dictionary) } else { stack };
                let on_cpu_ns =
                    off_cpu_ns.map(|off_cpu| sample.weight.nanos.saturating_sub(off_cpu));
                into.push(Sample {
                    stack,
                    call: Some(Arc::new(Call { function, cpu, on_cpu_ns })),
                    ..sample
                });
            }
        }
    }
}
