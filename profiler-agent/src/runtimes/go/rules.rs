//! Unwind rules for Go code. Unlike its frame pointers, these also hold in leaves and prologues.

use std::ops::Range;

use profiler_common::arch::{Rule, aarch64, register};

use super::pclntab::Pclntab;

/// A function's flags: it is the outermost on its stack, or it switches stacks.
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

/// These leave a goroutine for the scheduler's stack. Another thread may be running the goroutine
/// by now, so the runtime itself takes them for the start of a stack.
const SCHEDULER_ENTRIES: [&str; 2] = ["runtime.mcall", "runtime.morestack"];

/// Appends (address, rule) to `rows`, but no more than `limit` in all, and returns the address
/// ranges that these cover.
pub fn unwind_rows(table: &Pclntab, rows: &mut Vec<(u64, Rule)>, limit: usize) -> Vec<Range<u64>> {
    let mut covered = Vec::new();
    for function in table.functions() {
        let is_root = function.flags() & TOP_FRAME != 0
            || function.name().is_some_and(|name| SCHEDULER_ENTRIES.contains(&name));
        let switches = function.flags() & WRITES_SP != 0;
        let has_frame = switches && function.stack_sizes().any(|(_, pushed)| pushed > 0);
        let mut end = function.addresses.start;
        for (run, pushed) in function.stack_sizes().take(limit.saturating_sub(rows.len())) {
            let rule = match pushed {
                _ if is_root => Rule::ROOT,
                // Across the switch, as into C and back, only the frame pointer leads to the caller.
                _ if switches && (pushed > 0 || !has_frame) => Rule::FRAME_POINTER,
                _ if table.quantum == 4 => with_link_register(pushed, function.name()),
                1.. => Rule::after_pushing(pushed).with_saved_frame_pointer(),
                _ => Rule::after_pushing(pushed),
            };
            rows.push((run.start, rule));
            end = run.end;
        }
        covered.push(function.addresses.start..end);
    }
    covered
}

/// A frame has the return address at its bottom, and the frame pointer just below that.
fn with_link_register(pushed: i32, function: Option<&str>) -> Rule {
    // The signal handler that makes the thread call this has pushed 16 bytes of its own.
    let size = pushed.saturating_add(if function == Some("runtime.asyncPreempt") { 16 } else { 0 });
    let link = (pushed > 0).then(|| -i64::from(size));
    aarch64::linked(register::SP, size, link.map(|link| link - 8), link)
        .unwrap_or(Rule::UNSUPPORTED)
}
