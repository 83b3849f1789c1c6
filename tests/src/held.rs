//! Workloads that start their work on a line of input, so that a tracer can be ready first.

use std::io::Write;
use std::process::Stdio;

use crate::process::{Run, Running};
use crate::scratch::Scratch;

/// A workload that waits for [`release`].
pub fn held(scratch: &Scratch, line: &str) -> Running {
    let program = scratch.run(line).stdout(Stdio::piped()).start();
    let is_reading = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("syscall"))
            .is_ok_and(|call| call.starts_with("0 0x0 "))
    };
    crate::wait_for("it to read", || {
        std::fs::read_dir(format!("/proc/{}/task", program.pid()))
            .ok()?
            .flatten()
            .any(is_reading)
            .then_some(())
    });
    program
}

pub fn release(program: &mut Running) {
    writeln!(program.0.stdin.as_mut().unwrap()).unwrap();
}
