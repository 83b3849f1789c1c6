//! `profctl web`, and scripts that use its page in Chromium.

use std::process::{Command, Stdio};

use crate::incidents::next_line;
use crate::process::{Run, Running};
use crate::project;
use crate::scratch::{Scratch, workload};

/// Also returns the page's address.
pub fn serve(scratch: &Scratch, flags: &str) -> (Running, String) {
    let mut server = scratch
        .run(&format!("profctl web {flags}"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .start();
    let url = next_line(&mut server).trim().into();
    (server, url)
}

/// The script gets the path of Chromium, and then the arguments that are added to this.
pub fn script(scratch: &Scratch, name: &str) -> Command {
    let mut node = scratch.command("node");
    node.arg(workload(name)).arg(scratch.run("which chromium").text().trim());
    node.env("NODE_PATH", project().join("target/tools/node_modules"));
    node
}
