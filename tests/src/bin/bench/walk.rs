//! Time in BPF for one sample of a 40-frame stack.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use profiler_agent::kernel::usage::Usage;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

use crate::bpf_time::Accounting;
use crate::series::alternate;

const HZ: f64 = 99.0;

/// It writes `out.folded`.
pub fn profile_bee(scratch: &Scratch, pid: &str, length: Duration) -> Command {
    scratch.build("gcc -shared -fPIC -Wno-builtin-declaration-mismatch -o confine.so", "confine.c");
    let probee = format!(
        "probee --dwarf true --frequency {HZ} --time {} --pid {pid} -o out.folded",
        length.as_millis()
    );
    let mut command = scratch.run("unshare --mount sh -c");
    command.arg(format!("mount -t tracefs none /sys/kernel/tracing; LD_PRELOAD=./confine.so CONFINE_TO={pid} exec {probee}"));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn run() {
    let scratch = Scratch::with("chain");
    let workload = scratch.run("./chain").start();
    let pid = workload.pid();
    let cpu_seconds = || {
        scratch
            .read(&format!("/proc/{pid}/schedstat"))
            .split(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1e9
    };
    let _accounting = Accounting::start();
    let [ours, theirs] = alternate(5, |contender| {
        let mut command = if contender == 0 {
            scratch.run(&format!("profctl record -F {HZ} -d 8 --pid {pid} -o out.folded"))
        } else {
            profile_bee(&scratch, &pid, Duration::from_secs(8))
        };
        let mut profiler = command.stdout(Stdio::null()).stderr(Stdio::null()).start();
        sleep(Duration::from_secs(2));
        let before = (Usage::of(&profiler.pid()).bpf_time.as_nanos() as f64, cpu_seconds());
        sleep(Duration::from_secs(5));
        let after = (Usage::of(&profiler.pid()).bpf_time.as_nanos() as f64, cpu_seconds());
        profiler.wait().ok();
        // A walk that stops early is cheap, and would prove nothing.
        let profile = Folded::parse(&scratch.read("out.folded"));
        assert!(profile.share("main;level35;..;level0") > 0.9, "{profile}");
        (after.0 - before.0) / 1e3 / ((after.1 - before.1) * HZ)
    });
    println!("Microseconds in BPF per sample, at {HZ} Hz: ours {ours}, profile-bee {theirs}");
    println!("Ratio: {:.2}", ours.median() / theirs.median());
}
