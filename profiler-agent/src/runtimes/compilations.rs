//! Checks that optimised code is still the code whose inlined functions were read.
//!
//! A function that is compiled again can get the same instructions at the same address, with other
//! functions inlined. Nothing in a sample shows that, so the process is asked after the sample.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::interface::{Compilation, SampledStack};
use super::memory::{self, ALLOWANCE, TargetMemory};
use super::readers::AttachedProcess;
use super::recalled::KEEP_VERDICTS;
use crate::sys::Monotonic;

struct Verdict {
    time: Monotonic,
    is_replaced: bool,
}

#[derive(Default)]
pub struct Compilations(FxHashMap<(u64, Compilation), Verdict>);

impl Compilations {
    /// Looks at those that have not been looked at since the stack's sample.
    pub fn update(
        &mut self,
        stack: &SampledStack,
        process: &AttachedProcess,
        compilations: impl Iterator<Item = Compilation>,
    ) {
        let mut due = Vec::from_iter(compilations.filter(|compilation| {
            let last = self.0.get(&(process.id, *compilation));
            last.is_none_or(|last| !last.is_replaced && last.time < stack.time)
        }));
        due.dedup();
        if due.is_empty() {
            return;
        }
        let time = Monotonic::now();
        self.0
            .extend(due.iter().map(|it| ((process.id, *it), Verdict { time, is_replaced: false })));
        let (reader, first_stack) = (Arc::clone(&process.reader), stack.image.start_stack);
        let replaced = move |memory: &TargetMemory| {
            due.retain(|compilation| !reader.is_current(*compilation, memory));
            // A failure means nothing if the process has ended.
            (!due.is_empty() && memory.word(first_stack, 0u64).is_some()).then_some(due)
        };
        let found = memory::inspect((stack.pid, stack.tid), &mut { ALLOWANCE }, replaced).flatten();
        for compilation in found.into_iter().flatten() {
            let verdict = Verdict { time: Monotonic::now(), is_replaced: true };
            self.0.insert((process.id, compilation), verdict);
        }
    }

    /// A time by which the code had been replaced. An earlier sample may be of the old code or of the new.
    pub fn replaced_by(
        &self,
        process: &AttachedProcess,
        compilation: Option<Compilation>,
    ) -> Option<Monotonic> {
        let verdict = self.0.get(&(process.id, compilation?))?;
        verdict.is_replaced.then_some(verdict.time)
    }

    pub fn end_batch(&mut self) {
        let now = Monotonic::now();
        self.0.retain(|_, verdict| now.since(verdict.time) < KEEP_VERDICTS);
    }
}
