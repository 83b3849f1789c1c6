//! What is profiled. A server's load generator is profiled with it, as it would be on a real host.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use regex::Regex;
use system_tests::cgroup::Cgroup;
use system_tests::incidents::next_line;
use system_tests::languages::Language;
use system_tests::process::{Run, Running};
use system_tests::scratch::{Scratch, workload};
use system_tests::{browser, redis, servers};

pub struct Workload {
    /// Dropped first, which ends the processes.
    pub cgroup: Cgroup,
    processes: Vec<Running>,
    pub scratch: Scratch,
    /// Set if it is a job with an end: how often it runs before the run that is measured.
    pub rehearsals: Option<usize>,
}

impl Workload {
    fn new(scratch: Scratch, processes: Vec<Running>) -> Self {
        // Servers start their children first, and caches fill.
        std::thread::sleep(Duration::from_secs(2));
        let cgroup = Cgroup::default();
        processes.iter().for_each(|process| cgroup.adopt(&process.pid()));
        Self { cgroup, processes, scratch, rehearsals: None }
    }

    pub fn forty_frames() -> Self {
        let scratch = Scratch::with("chain");
        let program = scratch.run("./chain").start();
        Self::new(scratch, vec![program])
    }

    pub fn forty_frames_of(language: Language) -> Self {
        let scratch = language.scratch();
        let program = language.start(&scratch, language.program().as_ref(), "", "deep");
        Self::new(scratch, vec![program])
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
        Self::new(scratch, vec![program])
    }

    pub fn python() -> Self {
        let scratch = Scratch::default();
        let program = scratch.run("/usr/bin/python3").arg(workload("orders.py")).start();
        Self::new(scratch, vec![program])
    }

    pub fn redis() -> Self {
        let scratch = Scratch::default();
        let processes = vec![redis::server(&scratch), redis::load(&scratch)];
        Self::new(scratch, processes)
    }

    pub fn postgresql() -> Self {
        let scratch = Scratch::default();
        let servers::Loaded { server, load } = servers::postgresql(&scratch);
        Self::new(scratch, vec![server, load])
    }

    pub fn chromium() -> Self {
        let scratch = Scratch::default();
        let mut program = browser::script(&scratch, "redraws.js").stdout(Stdio::piped()).start();
        next_line(&mut program);
        Self::new(scratch, vec![program])
    }

    /// Each line on its standard input runs `script` once, and `$0` is the directory of the workloads, with its slash.
    fn job(script: &str, rehearsals: usize) -> Self {
        let scratch = Scratch::default();
        scratch.write("jobs", "");
        let script = format!(
            "unset MAKEFLAGS; while read line; do (set -e; {script}); echo $? >>jobs; done"
        );
        let shell =
            scratch.run("sh -c").arg(script).arg(workload("")).stdout(Stdio::null()).start();
        Self { rehearsals: Some(rehearsals), ..Self::new(scratch, vec![shell]) }
    }

    /// It makes 200 small programs, four at a time.
    pub fn c_build(rehearsals: usize) -> Self {
        Self::job("for round in $(seq 20); do make -s -B -j 4 -f ${0}Makefile; done", rehearsals)
    }

    /// It makes 60 small programs, with the project's own version of the compiler.
    pub fn rust_build() -> Self {
        let round = "for name in leaks names panics; do rustc -O -g --out-dir $out $name.rs; done";
        Self::job(&format!("out=$PWD; cd $0; for round in $(seq 20); do {round}; done"), 0)
    }

    pub fn jobs_done(&self) -> usize {
        let statuses = self.scratch.read("jobs");
        assert!(statuses.lines().all(|status| status == "0"), "the job has failed");
        statuses.lines().count()
    }

    pub fn start_job(&mut self) {
        writeln!(self.processes[0].0.stdin.as_mut().unwrap()).unwrap();
    }
}
