//! Tells which goroutine is at a probe.

use aya_ebpf::programs::ProbeContext;

use crate::arch;
use crate::block_reader::user_word;

/// The DWARF number of the register in which Go keeps the running goroutine's `g`.
const G_REGISTER: u8 = 14;
/// In a `g`, the upper bound of the stack is the second word.
const STACK_TOP: u64 = 8;

/// Returns an id for the goroutine, and the top of its stack.
#[inline(always)]
pub fn current_coroutine(context: &ProbeContext) -> (u64, u64) {
    let g = arch::probed(context, G_REGISTER);
    (g, user_word(g + STACK_TOP))
}
