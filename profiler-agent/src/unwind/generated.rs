//! Steps through a runtime's generated code, for a walk that the agent finishes.

use std::collections::VecDeque;

use profiler_common::record::MAX_USER_FRAMES;
use profiler_common::runtimes::{Attachment, Description};
use profiler_common::unwind::Registers;

use super::copied::Copied;
use crate::events::StackCopy;
use crate::ids::{Pid, Tid};
use crate::runtimes::memory::{self, TargetMemory};

pub struct GeneratedCode<'a> {
    attachment: Attachment,
    thread: (Pid, Tid),
    allowance: &'a mut u64,
    /// The next frames, which were described together with an earlier one.
    ahead: VecDeque<(Registers, Description)>,
}

impl<'a> GeneratedCode<'a> {
    /// What it reads from the process is taken from `allowance`.
    pub fn new(attachment: Attachment, thread: (Pid, Tid), allowance: &'a mut u64) -> Self {
        Self { attachment, thread, allowance, ahead: VecDeque::new() }
    }

    pub(super) fn describe(
        &mut self,
        registers: Registers,
        copy: &StackCopy,
    ) -> Option<Description> {
        if self.ahead.front().is_none_or(|(expected, _)| *expected != registers) {
            let (attachment, pieces) = (self.attachment, copy.pieces.clone());
            // Reading takes a spare thread, so one turn of that covers a whole run of frames.
            let run = move |memory: &TargetMemory| {
                describe_run(&attachment, registers, Copied::new(&pieces), memory)
            };
            self.ahead = memory::inspect(self.thread, self.allowance, run)?;
        }
        self.ahead.pop_front().map(|(_, description)| description)
    }
}

fn describe_run(
    attachment: &Attachment,
    mut registers: Registers,
    mut stack: Copied,
    memory: &TargetMemory,
) -> VecDeque<(Registers, Description)> {
    let mut run = VecDeque::new();
    while run.len() < MAX_USER_FRAMES {
        let description = Description::of(attachment, &registers, &mut stack, memory);
        run.push_back((registers, description));
        if !description.has_frame() || description.step(&mut registers, &mut stack).is_err() {
            break;
        }
    }
    run
}
