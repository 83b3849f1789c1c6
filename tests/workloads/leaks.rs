//! Leaks 100 vectors that have each grown to 4,096 bytes, and frees as many strings.

use std::hint::black_box;

#[inline(never)]
fn keeps_vectors() {
    for _ in 0..100 {
        let mut bytes = Vec::new();
        (0..4096).for_each(|_| bytes.push(black_box(1u8)));
        std::mem::forget(black_box(bytes));
    }
}

#[inline(never)]
fn frees_strings() {
    (0..100).for_each(|_| drop(black_box("x".repeat(50_000))));
}

fn main() {
    frees_strings();
    keeps_vectors();
}
