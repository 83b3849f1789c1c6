//! After a line on standard input, calls a function ten times. Every other call panics.

use std::hint::black_box;
use std::time::Duration;

#[inline(never)]
fn query(round: u32) -> u32 {
    std::thread::sleep(Duration::from_millis(5));
    assert!(round.is_multiple_of(2));
    round
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    std::io::stdin().lines().next();
    let panics = |round: &u32| std::panic::catch_unwind(|| query(black_box(*round))).is_err();
    assert_eq!((0..10).filter(panics).count(), 5);
}
