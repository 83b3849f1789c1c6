//! What tracing a function costs, beside bpftrace.

use std::io::Write;
use std::process::Stdio;

use system_tests::guest::{Guest, Results, SERIES, TRACED, bpftrace_until};
use system_tests::process::Run;
use system_tests::scratch::Scratch;

use crate::series::{Series, alternate};

const CALLS: f64 = 50_000.0;

/// Reports the calls of 100 ms or more, of which there are none.
fn slower_script(entry: &str, exit: &str, pid: &str) -> String {
    let report = r#"$took = nsecs - @at[tid]; delete(@at[tid]); if ($took > 100000000) { printf("%d\n", $took); }"#;
    format!("{entry} /pid == {pid}/ {{ @at[tid] = nsecs; }} {exit} /@at[tid]/ {{ {report} }}")
}

fn print(what: &str, [ours, theirs]: [&Series; 2]) {
    println!(
        "{what}: ours {ours}, bpftrace {theirs}. Ratio: {:.2}",
        ours.median() / theirs.median()
    );
}

fn elapsed_ns(printed: &str) -> f64 {
    printed.trim().trim_end_matches(" ns").parse().unwrap()
}

/// Of steps that are named `CONTENDER-ROUND`.
fn from_steps(results: &Results, measure: impl Fn(&str) -> f64) -> [Series; 2] {
    [0, 1].map(|contender| {
        let mut series = Series::default();
        let steps = results.iter().filter(|(name, _)| name.starts_with(&format!("{contender}-")));
        steps.for_each(|(_, finished)| series.push(measure(&finished.ok().stdout)));
        series
    })
}

fn with_bpftrace<'a>(scratch: &'a Scratch, series: &str) -> Guest<'a> {
    let mut guest = Guest::new(scratch, series);
    guest.program("calls").program("/usr/bin/bpftrace");
    guest.step(
        "mount",
        "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug",
    );
    guest
}

pub fn user_function() {
    let scratch = Scratch::with("calls");
    let function = format!("{}:quick", scratch.path("calls").display());
    // The first is how such a script is usually written, and it kills Go and C++ programs.
    let exits = [format!("uretprobe:{function}"), format!("uprobe:{function}_return")];
    let [ours, by_uretprobe, at_return] = alternate(21, |contender| {
        let mut program =
            scratch.run(&format!("./calls quick {CALLS}")).stdout(Stdio::piped()).start();
        let mut command =
            scratch.run(&format!("profctl funcslower -p {} {function} 100ms", program.pid()));
        if contender > 0 {
            let ready = r#"interval:ms:100 { printf("Tracing \n"); }"#;
            let script = format!(
                "{} {ready}",
                slower_script(&format!("uprobe:{function}"), &exits[contender - 1], &program.pid())
            );
            command = scratch.run("unshare --mount sh -c");
            command.arg(r#"mount -t tracefs none /sys/kernel/tracing; exec bpftrace  -B none -p "$0" -e "$1" >&2"#).args([program.pid(), script]);
        }
        let mut tracer = command.stderr(Stdio::piped()).start();
        tracer.wait_for_message("Tracing ");
        writeln!(program.0.stdin.as_mut().unwrap()).unwrap();
        let micros = elapsed_ns(&program.wait().ok().stdout) / CALLS / 1e3;
        assert!(micros > 0.1, "no probe was attached");
        micros
    });
    print(
        "Microseconds per call of a user function under the threshold, with the same probes",
        [&ours, &at_return],
    );
    print("The same, against a uretprobe", [&ours, &by_uretprobe]);
}

/// Kernel functions can be traced only in a guest, so these times are emulated. Only the ratio counts.
pub fn kernel_function() {
    for series in SERIES {
        let scratch = Scratch::with("calls");
        let mut guest = with_bpftrace(&scratch, series);
        let script =
            slower_script("kprobe:__x64_sys_umask", "kretprobe:__x64_sys_umask", "'$held'");
        let tracers = [
            "profctl funcslower -p $held sys_umask 100ms".to_string(),
            format!("bpftrace -e '{script} {}'", bpftrace_until("$held")),
        ];
        for (round, contender) in (0..3).flat_map(|round| [(round, 0), (round, 1)]) {
            guest.step(
                &format!("{contender}-{round}"),
                &format!(
                    "{TRACED}hold calls umask {CALLS}; tracer t {}; release; cat /tmp/held.out",
                    tracers[contender]
                ),
            );
        }
        let [ours, theirs] = from_steps(&guest.run(), |printed| elapsed_ns(printed) / CALLS / 1e3);
        print(
            &format!(
                "Linux {series}, emulated microseconds per call of a kernel function under the threshold"
            ),
            [&ours, &theirs],
        );
    }
}

pub fn wide_glob() {
    for series in SERIES {
        let scratch = Scratch::with("calls");
        let mut guest = with_bpftrace(&scratch, series);
        let bpftrace = format!(
            "env BPFTRACE_MAX_PROBES=2000 BPFTRACE_MAX_BPF_PROGS=2000 bpftrace -e 'kprobe:ext4* {{ @[func] = count(); }} {}'",
            bpftrace_until("$held")
        );
        let (tracers, now) =
            (["profctl funccount -p $held 'ext4*'", &bpftrace], "cut -d ' ' -f 1 /proc/uptime");
        for (round, contender) in
            (0..3).flat_map(|round| [(round, round % 2), (round, 1 - round % 2)])
        {
            let script = format!(
                "{TRACED}hold calls quick; {now}; tracer t {}; {now}; release; {now}",
                tracers[contender]
            );
            guest.step(&format!("{contender}-{round}"), &script);
        }
        let results = guest.run();
        for (index, phase) in ["start", "stop"].into_iter().enumerate() {
            let [ours, theirs] = from_steps(&results, |printed| {
                let times =
                    Vec::from_iter(printed.lines().map(|line| line.parse::<f64>().unwrap()));
                times[index + 1] - times[index]
            });
            print(
                &format!("Linux {series}, emulated seconds to {phase} 'ext4*'"),
                [&ours, &theirs],
            );
        }
    }
}
