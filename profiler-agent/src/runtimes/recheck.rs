//! Asks a process, after a sample, whether the code that its stack has named is still there.

use std::sync::Arc;
use std::time::Duration;

use super::interface::{Reader, SampledStack};
use super::memory::{self, ALLOWANCE, TargetMemory};
use super::readers::AttachedProcess;

/// A process that has ended or hangs cannot be checked. Its names matter most then, so its last verdicts stand.
pub const KEEP_VERDICTS: Duration = Duration::from_secs(5);

/// Returns each item with what `check` has found, which is `None` if its code has gone. It returns no
/// items if the process cannot be read.
pub fn recheck<Item: Send + 'static, Found: Send + 'static>(
    stack: &SampledStack,
    process: &AttachedProcess,
    items: Vec<Item>,
    check: fn(&dyn Reader, &Item, &TargetMemory) -> Option<Found>,
) -> Vec<(Option<Found>, Item)> {
    let (reader, first_stack) = (Arc::clone(&process.reader), stack.image.start_stack);
    let job = move |memory: &TargetMemory| {
        let verdicts = memory.by_blocks(|blocks| {
            Vec::from_iter(items.into_iter().map(|item| (check(&*reader, &item, blocks), item)))
        });
        // A failure means nothing if the process has ended.
        let has_failures = verdicts.iter().any(|(found, _)| found.is_none());
        (!has_failures || memory.word(first_stack, 0u64).is_some()).then_some(verdicts)
    };
    memory::inspect((stack.pid, stack.tid), &mut { ALLOWANCE }, job).flatten().unwrap_or_default()
}
