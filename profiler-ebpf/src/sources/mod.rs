//! The programs that take samples, with one module for each kind, and what those share.

mod allocations;
mod calls;
mod cpu;
mod limit;
mod oom_kills;
mod open_calls;
mod switch_clock;
mod threads;
mod waits;
