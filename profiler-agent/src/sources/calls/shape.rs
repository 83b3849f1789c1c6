//! Makes a sample of the model from a call.

use std::sync::Arc;

use profiler_common::record;
use profiler_model::{Call, Dictionary, Frame, FrameKind, Interned, Sample, Stack, Text};

use crate::sources::probe_frames::{with_leaf, without_probe};

pub struct Shaper {
    /// By the number that events carry, with whether it is in the kernel.
    functions: Vec<(Text, bool)>,
}

fn is_called(frame: &Frame, name: &str) -> bool {
    frame.lines.last().is_some_and(|line| &*line.function == name)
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

    pub fn shape(&self, call: record::Call, sample: Sample, dictionary: &mut Dictionary) -> Sample {
        let (function, in_kernel) =
            self.functions.get(call.function as usize).cloned().unwrap_or_default();
        // When a kernel function's return probe runs, the function has left the stack.
        let is_missing = without_probe(&sample.stack.frames)
            .first()
            .is_some_and(|leaf| in_kernel && !is_called(leaf, &function));
        let stack = with_leaf(
            &sample.stack,
            is_missing.then_some((&function, FrameKind::Kernel)),
            dictionary,
        );
        // A call that is only traced has no duration, and its one frame is its caller.
        let stack =
            if call.duration_ns > 0 { without_inlined_leaf(&stack, dictionary) } else { stack };
        let on_cpu_ns = (call.off_cpu_ns != record::Call::UNKNOWN)
            .then(|| call.duration_ns.saturating_sub(call.off_cpu_ns));
        Sample {
            stack,
            call: Some(Arc::new(Call { function, cpu: call.cpu, on_cpu_ns })),
            ..sample
        }
    }
}
