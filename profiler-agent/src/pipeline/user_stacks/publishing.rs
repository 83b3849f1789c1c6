//! Gives the kernel what a walk in the agent has needed, so that the next such walk ends in BPF.

use std::time::Instant;

use profiler_common::process::NO_TABLE;
use profiler_model::Outcome;

use super::UserStacks;
use crate::binaries::BinaryId;
use crate::events::UserStack;
use crate::ids::{Pid, RuntimeAddress};
use crate::lock;
use crate::processes::Process;
use crate::runtimes::Recognition;
use crate::sys::Monotonic;
use crate::unwind::Needs;

impl UserStacks {
    pub(super) fn publish(
        &mut self,
        pid: Pid,
        stack: &UserStack,
        process: &Process,
        needs: &Needs,
        outcome: Outcome,
        time: Monotonic,
    ) {
        for needed in &needs.mappings {
            let mapping = process.space.find(RuntimeAddress(needed.start));
            let Some(binary) = mapping.and_then(|mapping| mapping.region.binary.as_ref()) else {
                continue;
            };
            let compiled = self.tables.mark_used(binary.id);
            if let Some(Recognition::CoroutineLibrary) =
                compiled.and_then(|compiled| compiled.runtime.as_ref())
            {
                self.runtimes.note_coroutine_library(binary.id);
            }
            if needed.table == NO_TABLE && binary.is_reachable() {
                self.retry(pid, self.tables.retry_at(binary.id).unwrap_or_else(Instant::now));
            }
        }
        let Some(mut publisher) = self.publisher.as_deref().map(lock) else { return };
        let attachment = self.runtimes.readers.of(pid, &stack.image).map(|found| found.attachment);
        let table = |id| self.tables.get(BinaryId(id)).map(|compiled| &compiled.table);
        for (key, table) in needs.pages.iter().filter_map(|key| Some((key, table(key.table)?))) {
            publisher.page(*key, table);
        }
        publisher.process(
            pid,
            stack.image,
            process.version,
            &needs.mappings,
            attachment,
            (stack.version == 0).then_some(time),
        );
        // The stack goes on where no copy reaches, as across a switch of stacks. Such a walk is
        // whole only in the kernel, so that must not go on missing pages one by one.
        if outcome == Outcome::BeyondStackCopy {
            for (id, table) in needs
                .mappings
                .iter()
                .filter_map(|mapping| Some((mapping.table, table(mapping.table)?)))
            {
                publisher.table(id, table);
            }
        }
    }
}
