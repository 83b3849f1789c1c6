//! The share of stacks that are whole, on real programs.
//!
//! The profiler's own verdict is not used. A stack is whole if it starts in a function that starts a
//! program, a thread or a goroutine, and the kernel's CPU time says how many samples are due.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use system_tests::cgroup::Cgroup;
use system_tests::folded::Folded;
use system_tests::process::{Run, Running};
use system_tests::scratch::{Scratch, workload};
use system_tests::{redis, servers};

const HZ: f64 = 999.0;
const SECONDS: u64 = 8;
const ROOTS: [&str; 12] = [
    "_start",
    "__libc_start_main",
    "_dl_start",
    "_dl_init",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
];

/// A stripped program's outermost frame has no name, so the root may also be the next one.
pub fn is_whole(stack: &[String]) -> bool {
    let is_root = |name: &String| {
        let unversioned = name.split('@').next().unwrap().trim_end_matches(".abi0");
        ROOTS.contains(&unversioned.trim_end_matches("_impl"))
    };
    stack[1..].iter().filter(|name| *name != "[incomplete]").take(2).any(is_root)
}

fn report(name: &str, scratch: &Scratch, cpu_seconds: f64) {
    let profile = Folded::parse(&scratch.read("out.folded"));
    let (due, reported) = (cpu_seconds * HZ, profile.total() as f64);
    let whole = profile.filter(is_whole).total() as f64;
    let [of_reported, of_due] = [reported, due].map(|all| 100.0 * whole / all);
    println!("{name:22}{due:8.0}{reported:10}{whole:8}{of_reported:13.2}%{of_due:9.2}%");
    let rest = profile.filter(|stack| !is_whole(stack));
    if let Some((stack, count)) = rest.0.iter().max_by_key(|(_, count)| *count) {
        println!("    The most common other stack, {count} times: {:.120}", stack.join(";"));
    }
}

/// The server is frozen while the profiler starts and stops, so that all of its CPU time is sampled.
fn server(name: &str, scratch: &Scratch, server: &Running) {
    let cgroup = Cgroup::default();
    cgroup.adopt(&server.pid());
    cgroup.freeze(true);
    let mut record = scratch.run(&format!("profctl record -F {HZ} -o out.folded --cgroup"));
    let mut record = record.arg(&cgroup.0).stderr(Stdio::piped()).start();
    record.wait_for_message("Recording");
    let before = cgroup.cpu_seconds();
    cgroup.freeze(false);
    std::thread::sleep(Duration::from_secs(SECONDS));
    cgroup.freeze(true);
    record.signal(Signal::SIGINT);
    record.wait().ok();
    report(name, scratch, cgroup.cpu_seconds() - before);
}

fn command(name: &str, scratch: &Scratch, command: &str) {
    let line = format!("profctl record -F {HZ} -o out.folded -- ./timed {command} {SECONDS}");
    let printed = scratch.run(&line).text();
    report(name, scratch, printed.lines().last().unwrap().parse().unwrap());
}

pub fn run() {
    println!("{:22}     Due  Reported   Whole   of reported    of due", "");
    for (name, start) in [
        ("PostgreSQL, pgbench", servers::postgresql as fn(&Scratch) -> servers::Loaded),
        ("nginx, wrk", servers::nginx),
        ("tokio, wrk", servers::tokio),
        ("Stripped Go, wrk", servers::stripped_go),
    ] {
        let scratch = Scratch::default();
        let loaded = start(&scratch);
        // A server starts its children once the load has come.
        std::thread::sleep(Duration::from_secs(1));
        server(name, &scratch, &loaded.server);
    }
    let scratch = Scratch::with("timed");
    let (redis, load) = (redis::server(&scratch), redis::load(&scratch));
    server("Redis", &scratch, &redis);
    drop((load, redis));
    command("Python", &scratch, &format!("/usr/bin/python3 {}", workload("work.py").display()));
    scratch.build("javac -d .", "Work.java");
    scratch.build("rustc -O --edition 2024 -o addon.node", "addon.rs");
    std::fs::copy(workload("app.js"), scratch.path("app.js")).unwrap();
    command("Java", &scratch, "java Work");
    command("Node.js", &scratch, "node app.js");
}
