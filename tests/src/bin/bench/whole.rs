//! The share of user stacks that are whole, on real programs.

use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{redis, servers};

fn report(name: &str, scratch: &Scratch, target: &str) {
    let (_, finished) = scratch.record(target);
    println!(
        "{name:22} {}",
        finished.stderr.lines().find(|line| line.contains("User stacks")).unwrap()
    );
}

pub fn run() {
    for (name, start) in [
        ("PostgreSQL, pgbench", servers::postgresql as fn(&Scratch) -> servers::Loaded),
        ("nginx, wrk", servers::nginx),
        ("tokio, wrk", servers::tokio),
        ("Stripped Go, wrk", servers::stripped_go),
    ] {
        let scratch = Scratch::default();
        let loaded = start(&scratch);
        report(name, &scratch, &format!("-d 8 --children -p {}", loaded.server.pid()));
    }
    let scratch = Scratch::default();
    let server = redis::server(&scratch);
    let load = redis::load(&scratch);
    report("Redis", &scratch, &format!("-d 8 -p {}", server.pid()));
    drop((load, server));
    report("Python", &scratch, &format!("-- /usr/bin/python3 {} 8", workload("work.py").display()));
    report("Java", scratch.build("javac -d .", "Work.java"), "-- java Work 8");
    scratch
        .build("rustc -O --edition 2024 -o addon.node", "addon.rs")
        .command("cp")
        .arg(workload("app.js"))
        .arg(".")
        .finish()
        .ok();
    report("Node.js", &scratch, "-- node app.js 8");
}
