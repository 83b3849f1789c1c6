//! Loops through `bpf_loop`, whose body the verifier checks once and not once a round.

use core::ffi::c_void;
use core::ops::ControlFlow;

use aya_ebpf::helpers::bpf_loop;

/// A loop body and what it works on. It holds pointers only: a number that changes from round to
/// round belongs in a map value, or the verifier follows each of its values.
pub trait Body {
    fn round(&mut self, index: u32) -> ControlFlow<()>;
}

#[inline(always)]
pub fn repeat<B: Body>(at_most: u32, mut body: B) {
    #[inline(never)]
    extern "C" fn callback<B: Body>(index: u32, body: *mut c_void) -> i64 {
        // SAFETY: `repeat` passes its own `body`, which outlives the loop.
        match unsafe { &mut *body.cast::<B>() }.round(index) {
            ControlFlow::Continue(()) => 0,
            ControlFlow::Break(()) => 1,
        }
    }
    // SAFETY: the callback has the signature that the helper calls, and its context is a `B`.
    unsafe { bpf_loop(at_most, callback::<B> as *mut c_void, (&raw mut body).cast(), 0) };
}
