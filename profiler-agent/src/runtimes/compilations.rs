//! Checks that optimised code is still the code whose inlined functions were read.
//!
//! A function that is compiled again can get the same instructions at the same address, with other
//! functions inlined. Nothing in a sample shows that, so the process is asked after the sample.

use rustc_hash::FxHashMap;

use super::interface::{Compilation, SampledStack};
use super::readers::AttachedProcess;
use super::recheck::{KEEP_VERDICTS, recheck};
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
        let verdicts = recheck(stack, process, due, |reader, compilation, memory| {
            reader.is_current(*compilation, memory).then_some(())
        });
        for (_, compilation) in verdicts.into_iter().filter(|(current, _)| current.is_none()) {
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
