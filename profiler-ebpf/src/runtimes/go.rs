//! Tells which goroutine is at a probe.

use aya_ebpf::programs::ProbeContext;

use crate::arch;
use crate::block_reader::user_word;

/// In a `g`, the upper bound of the stack is the second word.
const STACK_TOP: u64 = 8;

/// Returns an id for the goroutine, and the top of its stack.
#[inline(always)]
pub fn current_coroutine(context: &ProbeContext) -> (u64, u64) {
    let g = arch::probed(context, arch::KEPT_BY_COROUTINES);
    (g, user_word(g + STACK_TOP))
}
