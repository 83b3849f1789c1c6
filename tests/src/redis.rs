//! Debian's stock Redis, on a socket of its own.

use std::process::Stdio;

use crate::process::{Run, Running};
use crate::scratch::Scratch;
use crate::wait_for;

pub fn server(scratch: &Scratch) -> Running {
    let mut command =
        scratch.run("redis-server --port 0 --unixsocket redis.sock --appendonly no --save");
    let server = command.arg("").stdout(Stdio::null()).start();
    wait_for("Redis", || {
        (scratch.run("redis-cli -s redis.sock ping").finish().stdout == "PONG\n").then_some(())
    });
    server
}

/// Keeps the server busy until either is dropped.
pub fn load(scratch: &Scratch) -> Running {
    let mut command =
        scratch.run("redis-benchmark -s redis.sock -q -l -n 500000000 -r 100000 -P 8 -t set");
    command.stdout(Stdio::null()).start()
}
