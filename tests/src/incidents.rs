//! Services under load, in each of which a stall with a known cause can be brought about.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::agent::Agent;
use crate::cgroup::Cgroup;
use crate::process::{Run, Running};
use crate::scratch::{Scratch, workload};
use crate::{redis, servers};

/// Brings the stall about, and returns once it is over, with the pid of its culprit if it has one.
type Strike = Box<dyn FnMut(&Scratch, &Cgroup, &mut [Running]) -> Option<String>>;

pub type Start = fn(&Scratch) -> Incident;

pub struct Incident {
    /// It holds the first of `processes`, which is the service. It is dropped first, which ends that.
    pub cgroup: Cgroup,
    processes: Vec<Running>,
    strike: Strike,
    cause: &'static str,
    /// The function of the row is one of these.
    functions: &'static [&'static str],
    /// The culprit's stack has this function.
    culprit_in: &'static str,
}

/// By name.
pub const ALL: [(&str, Start); 9] = [
    ("lock", |scratch| lock(scratch, "sleep", None)),
    ("lock-beside-neighbour", |scratch| lock(scratch, "cpu", Some("pool 500 0.3"))),
    ("lock-beside-pollers", |scratch| lock(scratch, "naps", Some("pollers 5000 1000"))),
    ("postgresql", postgresql),
    ("redis", redis),
    ("asyncio", asyncio),
    ("gil", gil),
    ("quota", quota),
    ("neighbour", neighbour),
];

/// Starts a workload that says when it is ready.
pub fn ready(scratch: &Scratch, line: &str) -> Running {
    let mut program = scratch.run(line).stdout(Stdio::piped()).start();
    next_line(&mut program);
    program
}

/// Gives a workload a line of input, and returns once it has acted on it.
pub fn tell(program: &mut Running, line: &str) {
    writeln!(program.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    next_line(program);
}

pub fn next_line(program: &mut Running) -> String {
    BufReader::with_capacity(1, program.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

fn service(scratch: &Scratch, line: &str) -> Running {
    ready(scratch.build("gcc -o service", "service.c"), line)
}

pub fn shop(arguments: &str) -> String {
    format!("/usr/bin/python3 {} {arguments}", workload("shop.py").display())
}

impl Incident {
    fn new(
        processes: Vec<Running>,
        (cause, functions, culprit_in): (&'static str, &'static [&'static str], &'static str),
        strike: impl FnMut(&Scratch, &Cgroup, &mut [Running]) -> Option<String> + 'static,
    ) -> Self {
        let cgroup = Cgroup::default();
        cgroup.adopt(&processes[0].pid());
        Self { cgroup, processes, strike: Box::new(strike), cause, functions, culprit_in }
    }

    /// Starts an agent with the default config, and lets it see the healthy service for a while.
    pub fn watch<'a>(&self, scratch: &'a Scratch) -> Agent<'a> {
        let pids = String::from_iter(
            self.processes.iter().map(|process| format!(" --pid {}", process.pid())),
        );
        let agent = Agent::start(scratch, "data_dir: history", &format!("--children{pids}"));
        std::thread::sleep(Duration::from_secs(2));
        agent
    }

    pub fn stalls(&self, scratch: &Scratch, flags: &str) -> Vec<Value> {
        let line = format!("profctl stalls --format json --unit {} {flags}", self.cgroup.unit());
        serde_json::from_value(scratch.run(&line).finish().json()["rows"].take()).unwrap()
    }

    /// Brings the stall about, and returns the first row if that is right by the clock of this process.
    pub fn strike(&mut self, scratch: &Scratch, agent: &Agent) -> Result<Value, String> {
        let from = Timestamp::now();
        let culprit = (self.strike)(scratch, &self.cgroup, &mut self.processes);
        let took = from.duration_until(Timestamp::now()).as_secs_f64();
        std::thread::sleep(Duration::from_millis(400));
        agent.wait_for_all_until_now();
        let rows = self.stalls(scratch, "");
        let row = rows.first().ok_or("there is no row")?;
        let began =
            from.duration_until(row["time"].as_str().unwrap().parse().unwrap()).as_secs_f64();
        let length = row["duration_ns"].as_f64().unwrap() / 1e9;
        let is_culprit = |pid: &String| {
            let mut stack = row["culprit"]["stack"].as_array().into_iter().flatten();
            row["culprit"]["pid"] == pid.parse::<u32>().unwrap()
                && stack.any(|name| name == self.culprit_in)
        };
        let checks = [
            (
                "time",
                (-0.1..0.3).contains(&began) && length > 0.2 * took && began + length < took + 0.3,
            ),
            ("cause", row["cause"] == self.cause),
            ("function", self.functions.iter().any(|function| row["function"] == *function)),
            ("culprit", culprit.as_ref().map_or(row["culprit"].is_null(), is_culprit)),
        ];
        match checks.iter().find(|(_, holds)| !holds) {
            Some((what, _)) => {
                let brief = |row: &Value| {
                    String::from_iter(
                        ["time", "duration_ns", "tids", "function", "why"]
                            .map(|key| format!(" {}", row[key])),
                    )
                };
                let rows = Vec::from_iter(rows.iter().take(8).map(brief)).join("\n");
                Err(format!("the {what} is wrong for a stall of {took:.3} s from {from}:\n{rows}"))
            }
            None => Ok(row.clone()),
        }
    }
}

fn lock(scratch: &Scratch, how: &'static str, beside: Option<&str>) -> Incident {
    let mut processes = vec![service(scratch, "./service pool 40 0.3")];
    processes.extend(beside.map(|line| ready(scratch, &format!("./service {line}"))));
    Incident::new(
        processes,
        ("lock", &["look_up_price"], "update_prices"),
        move |_, _, processes| {
            tell(&mut processes[0], how);
            Some(processes[0].pid())
        },
    )
}

fn postgresql(scratch: &Scratch) -> Incident {
    const HOLD: &str = "begin; update pgbench_branches set bbalance = 0; select pg_backend_pid(), pg_sleep(0.8); commit";
    let servers::Loaded { server, load } = servers::postgresql(scratch);
    let expected = (
        "lock",
        &["heap_update", "heap_lock_tuple", "ExecUpdate", "standard_ExecutorRun"][..],
        "ProcReleaseLocks",
    );
    Incident::new(vec![server, load], expected, |scratch, _, _| {
        let printed = scratch
            .run("psql -U postgres -Atqc")
            .args([HOLD, "-h"])
            .arg(scratch.path("data"))
            .text();
        printed.split('|').next().map(String::from)
    })
}

fn redis(scratch: &Scratch) -> Incident {
    let server = redis::server(scratch);
    let fill = "for key = 1, 1500000 do redis.call('set', 'user:' .. key, 'x') end";
    scratch.run("redis-cli -s redis.sock eval").args([fill, "0"]).finish().ok();
    Incident::new(
        vec![server, redis::load(scratch)],
        ("busy", &["keysCommand"], ""),
        |scratch, _, _| {
            scratch.run("redis-cli -s redis.sock keys *").stdout(Stdio::null()).finish().ok();
            None
        },
    )
}

fn asyncio(scratch: &Scratch) -> Incident {
    let address = servers::free_address();
    let servers::Loaded { server, load } = servers::http(
        scratch,
        &address,
        &shop(&format!("loop {}", address.rsplit(':').next().unwrap())),
    );
    Incident::new(vec![server, load], ("sleep", &["render_report"], ""), move |scratch, _, _| {
        scratch.run(&format!("curl -sf --noproxy * http://{address}/report")).finish().ok();
        None
    })
}

fn gil(scratch: &Scratch) -> Incident {
    let expected = ("lock", &["fill_baskets", "render_basket"][..], "<module>");
    Incident::new(vec![ready(scratch, &shop("threads"))], expected, |_, _, processes| {
        tell(&mut processes[0], "");
        Some(processes[0].pid())
    })
}

/// An order takes more than one period's quota, so the clerks pile up and lose the most time. With
/// shorter orders, some schedulers hold up mainly the thread that hands them out.
fn quota(scratch: &Scratch) -> Incident {
    let expected = ("throttled", &["write_invoice", "clerk"][..], "");
    Incident::new(vec![service(scratch, "./service pool 15 40")], expected, |_, cgroup, _| {
        cgroup.with_quota(20, || std::thread::sleep(Duration::from_secs(2)));
        None
    })
}

fn neighbour(scratch: &Scratch) -> Incident {
    let victim = service(scratch, "taskset -c 0 ./service pool 100 4");
    std::fs::copy(scratch.path("service"), scratch.path("backup")).unwrap();
    let hog = ready(scratch, "nice -n -20 taskset -c 0 ./backup pollers 0 0");
    let expected = ("starved", &["write_invoice", "clerk"][..], "download_prices");
    Incident::new(vec![victim, hog], expected, |_, _, processes| {
        (0..3).for_each(|_| tell(&mut processes[1], "cpu"));
        Some(processes[1].pid())
    })
}
