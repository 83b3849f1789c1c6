//! Spins in a method whose name holds a semicolon.

use std::hint::black_box;

trait T {
    fn go(&self);
}

impl T for [u8; 32] {
    #[inline(never)]
    fn go(&self) {
        let mut rounds = 500_000_000u64;
        while black_box(rounds) > 0 {
            rounds -= 1;
        }
    }
}

fn main() {
    black_box([0u8; 32]).go();
}
