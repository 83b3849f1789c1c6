//! The BPF programs. `profiler-agent`'s build script compiles and embeds them.

#![no_std]
#![no_main]

mod arch;
mod block_reader;
mod maps;
mod new_programs;
mod record;
mod repeat;
mod runtimes;
mod scope;
mod sources;
mod task;
mod walk;

/// The kernel offers its tracing helpers only to programs that declare a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would refuse a program that can reach this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
