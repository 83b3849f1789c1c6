//! What is profiled. A server's load generator is profiled with it, as it would be on a real host.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use regex::Regex;
use system_tests::cgroup::Cgroup;
use system_tests::languages::Language;
use system_tests::process::{Run, Running};
use system_tests::scratch::{Scratch, workload};
use system_tests::{redis, servers, wait_for};

pub struct Workload {
    /// Dropped first, which ends the processes.
    pub cgroup: Cgroup,
    processes: Vec<Running>,
    pub scratch: Scratch,
    /// A count of the work that it has done, in any unit.
    progress: fn(&Scratch) -> f64,
    /// Set if it is a job with an end: how often it runs before the run that is measured.
    pub rehearsals: Option<usize>,
}

fn from_file(scratch: &Scratch) -> f64 {
    let bytes =
        wait_for("progress", || std::fs::read(scratch.path("progress")).ok()?.try_into().ok());
    u64::from_ne_bytes(bytes) as f64
}

impl Workload {
    fn new(scratch: Scratch, processes: Vec<Running>, progress: fn(&Scratch) -> f64) -> Self {
        // Servers start their children first, and caches fill.
        std::thread::sleep(Duration::from_secs(2));
        let cgroup = Cgroup::default();
        processes.iter().for_each(|process| cgroup.adopt(&process.pid()));
        Self { cgroup, processes, scratch, progress, rehearsals: None }
    }

    pub fn forty_frames() -> Self {
        let scratch = Scratch::with("chain");
        let program = scratch.run("./chain").start();
        Self::new(scratch, vec![program], from_file)
    }

    pub fn forty_frames_of(language: Language) -> Self {
        let scratch = language.scratch();
        let program = language.start(&scratch, language.program().as_ref(), "", "deep");
        Self::new(scratch, vec![program], from_file)
    }

    /// Each step of the recursion becomes a function of its own. A flag may forbid inlining them.
    pub fn forty_functions_of(language: Language, may_inline: bool) -> Self {
        let (scratch, file) = (language.scratch(), language.source());
        let (head, parameter, no_inlining) = match language {
            Language::Java => ("static int", "int seed", "-XX:-Inline"),
            _ => ("function", "seed", "--no-turbo-inlining"),
        };
        let flags = if may_inline { "" } else { no_inlining };
        let step = |depth: u32| {
            let callee = depth.checked_sub(1).map_or("leaf".into(), |next| format!("step{next}"));
            format!("{head} step{depth}({parameter}) {{ return {callee}(seed) + 1; }}\n")
        };
        let recursion = format!("{head} descend(");
        let source = scratch
            .read(file)
            .replace(&recursion, &(String::from_iter((0..39).map(step)) + &recursion));
        scratch.write(
            file,
            Regex::new(r"descend\((\d+), ").unwrap().replace(&source, "step$1(").as_bytes(),
        );
        if language == Language::Java {
            scratch.run("javac --release 11 -d . Chain.java").finish().ok();
        }
        let program = language.start(&scratch, language.program().as_ref(), flags, "deep");
        Self::new(scratch, vec![program], from_file)
    }

    pub fn python() -> Self {
        let scratch = Scratch::default();
        let program = scratch.run("/usr/bin/python3").arg(workload("orders.py")).start();
        Self::new(scratch, vec![program], from_file)
    }

    pub fn redis() -> Self {
        let scratch = Scratch::default();
        let processes = vec![redis::server(&scratch), redis::load(&scratch)];
        Self::new(scratch, processes, |scratch| {
            let text = scratch.run("redis-cli -s redis.sock info stats").text();
            let count =
                text.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
            count.unwrap().parse().unwrap()
        })
    }

    pub fn postgresql() -> Self {
        let scratch = Scratch::default();
        let servers::Loaded { server, load } = servers::postgresql(&scratch);
        Self::new(scratch, vec![server, load], |scratch| {
            let mut psql = scratch.run("psql -U postgres -Atc");
            psql.args(["select txid_current()", "-h"]).arg(scratch.path("data"));
            psql.text().trim().parse().unwrap()
        })
    }

    /// Each line on its standard input starts a build of 200 small programs, four at a time.
    pub fn c_build(rehearsals: usize) -> Self {
        let scratch = Scratch::default();
        scratch.write("builds", "");
        let script = "unset MAKEFLAGS; while read line; do
            for round in $(seq 20); do make -s -B -j 4 -f $0; done; echo >>builds; done";
        let shell = scratch
            .run("sh -c")
            .arg(script)
            .arg(workload("Makefile"))
            .stdout(Stdio::null())
            .start();
        let builds = |scratch: &Scratch| scratch.read("builds").len() as f64;
        Self { rehearsals: Some(rehearsals), ..Self::new(scratch, vec![shell], builds) }
    }

    pub fn progress(&self) -> f64 {
        (self.progress)(&self.scratch)
    }

    pub fn start_job(&mut self) {
        writeln!(self.processes[0].0.stdin.as_mut().unwrap()).unwrap();
    }
}
