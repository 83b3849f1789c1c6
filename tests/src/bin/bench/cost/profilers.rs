//! The contenders. Each is held to the workload's processes, and leaves folded stacks.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;
use system_tests::built;
use system_tests::folded::Folded;
use system_tests::process::{Run, Running};

use super::HZ;
use super::workloads::Workload;
use crate::files::collapse;

#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    Ours,
    /// No peer records waits beside CPU time, so this is the like of them.
    OursWithoutWaits,
    ProfileBee,
    Perf,
    /// The agent of another build, from the directory in `BASELINE`.
    Baseline,
}

pub struct Ended {
    pub profile: Folded,
    /// Outside BPF, from its start to its folded stacks.
    pub cpu_seconds: f64,
    /// Of a step that it puts off until the end, and that each sample must go through.
    pub later_cpu_seconds: f64,
    pub later_peak_bytes: u64,
}

/// Of the processes that have been waited for.
fn children_seconds() -> f64 {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6
}

/// The kernel maps megabytes more of a file that is still cached as the linker wrote it.
fn read_anew(program: &Path) {
    let file = File::open(program).unwrap();
    file.sync_all().unwrap();
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
}

impl Profiler {
    pub fn name(self) -> &'static str {
        ["ours", "ours, no waits", "profile-bee", "perf", "baseline"][self as usize]
    }

    pub fn start(self, Workload { scratch, cgroup, .. }: &Workload) -> Running {
        let path = cgroup.0.display();
        let mut command = match self {
            Self::Ours | Self::OursWithoutWaits | Self::Baseline => {
                let own = self as usize;
                let _ = std::fs::remove_dir_all(scratch.path(format!("history{own}")));
                scratch.write(
                    "agent.yaml",
                    format!("off_cpu: {{enabled: {}}}", self != Self::OursWithoutWaits),
                );
                let directory = std::env::var("BASELINE").ok().filter(|_| self == Self::Baseline);
                let agent = directory.map_or_else(
                    || built("profiler-agent"),
                    |directory| Path::new(&directory).join("profiler-agent"),
                );
                read_anew(&agent);
                let agent = agent.display();
                scratch.run(&format!("{agent} --config agent.yaml --socket agent{own}.sock --data-dir history{own} -F {HZ} --cgroup {path}"))
            }
            Self::ProfileBee => {
                scratch.build(
                    "gcc -shared -fPIC -Wno-builtin-declaration-mismatch -o confine.so",
                    "confine.c",
                );
                let mut command = scratch.run("unshare --mount sh -c");
                command.arg(format!(
                    "mount -t tracefs none /sys/kernel/tracing; LD_PRELOAD=./confine.so CONFINE_TO={path} \
                     exec probee --dwarf true --frequency {HZ} --time 86400000 -o out.folded"
                ));
                command
            }
            Self::Perf => scratch.run(&format!(
                "perf record -q -N -e cpu-clock -F {HZ} --call-graph dwarf -o perf.data -p {}",
                cgroup.pids().join(",")
            )),
        };
        let running = command.stdout(Stdio::null()).stderr(Stdio::null()).start();
        // It has attached by then, so the next one comes after it.
        std::thread::sleep(std::time::Duration::from_millis(600));
        running
    }

    pub fn stop(self, mut running: Running, Workload { scratch, .. }: &Workload) -> Ended {
        let before = children_seconds();
        if matches!(self, Self::Ours | Self::OursWithoutWaits | Self::Baseline) {
            let own = self as usize;
            scratch
                .run(&format!(
                    "profctl export --agent unix:agent{own}.sock --since 1d -o out.folded"
                ))
                .finish()
                .ok();
        }
        running.signal(Signal::SIGINT);
        running.wait();
        let (recorded, mut later_peak_bytes) = (children_seconds(), 0);
        if self == Self::Perf {
            // With periods, the folded stacks would count those and not samples.
            let mut script = scratch.run("time -o peak -f %M perf script -F -period -i perf.data");
            script.stdout(File::create(scratch.path("script")).unwrap()).finish().ok();
            later_peak_bytes = scratch.read("peak").trim().parse::<u64>().unwrap() << 10;
            scratch.write("out.folded", collapse(File::open(scratch.path("script")).unwrap()));
        }
        let profile = Folded::parse(&scratch.read("out.folded"));
        std::fs::remove_file(scratch.path("out.folded")).unwrap();
        let now = children_seconds();
        Ended {
            profile,
            cpu_seconds: now - before,
            later_cpu_seconds: now - recorded,
            later_peak_bytes,
        }
    }
}
