//! The BPF programs. `profiler-agent`'s build script compiles and embeds them.

#![no_std]
#![no_main]

mod block_reader;
mod calls;
mod capture;
mod limit;
mod maps;
mod new_programs;
mod open_calls;
mod python;
mod repeat;
mod rules;
mod sampler;
mod scope;
mod skipped_waits;
mod stack_copy;
mod task;
mod threads;
mod waits;
mod x86_64;

/// The kernel offers its tracing helpers only to programs that declare a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would refuse a program that can reach this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
