//! Tracing user functions, which works on any host.

use std::process::Stdio;

use serde_json::Value;
use system_tests::Steal;
use system_tests::held::{held, release};
use system_tests::process::{Finished, Run};
use system_tests::scratch::Scratch;

/// Traces one whole run of a workload, which must survive it.
fn trace(scratch: &Scratch, workload: &str, command: &str) -> Finished {
    let mut program = held(scratch, workload);
    let mut tracer = scratch
        .run(&format!("profctl {command} -p {}", program.pid()))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .start();
    tracer.wait_for_message("Tracing ");
    release(&mut program);
    let traced = tracer.wait().ok();
    program.wait().ok();
    traced
}

fn milliseconds(finished: &Finished, key: &str) -> Vec<f64> {
    finished.events().iter().map(|event| event[key].as_f64().unwrap() / 1e6).collect()
}

fn count(finished: &Finished) -> u64 {
    finished.json()["rows"][0]["count"].as_u64().unwrap()
}

#[test]
fn only_slow_calls_leave_the_kernel_and_a_thread_that_starts_later_is_covered() {
    let traced = trace(
        &Scratch::with("calls"),
        "./calls sleeps",
        "funcslower --stacks --format json ./calls:nap 150ms",
    );
    assert!(
        traced.stderr.contains("25 calls timed: 5 sent from the kernel, and 20 under"),
        "{}",
        traced.stderr
    );
    assert_eq!(traced.events().len(), 5);
    for event in traced.events() {
        let stack = event["stack"].as_array().unwrap();
        assert!(
            event["duration_ns"].as_u64() >= Some(200_000_000) && event["pid"] != event["tid"],
            "{event}"
        );
        assert!(
            stack.ends_with(&["sleeps".into(), "nap".into()]) && stack[0] != "[incomplete]",
            "{event}"
        );
    }
}

#[test]
fn funcslower_keeps_the_columns_of_perf_tools_also_under_its_own_name() {
    let scratch = Scratch::with("calls");
    let traced = trace(&scratch, "./calls split", "funcslower -a calls:nap 1000");
    let lines =
        Vec::from_iter(traced.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(lines[0], ["#", "TIME", "CPU", "TASK/PID", "DURATION", "FUNCTION", "CALLS"]);
    let [time, "|", cpu, task, "|", "@", micros, "us", "|", "}", "/*", "nap", "*/"] = lines[2][..]
    else {
        panic!("{lines:?}")
    };
    assert!(
        time.parse::<f64>().is_ok()
            && cpu.ends_with(')')
            && task.starts_with("calls-")
            && micros.parse::<f64>().unwrap() >= 1e5
    );

    std::os::unix::fs::symlink(system_tests::built("profctl"), scratch.path("funcslower")).unwrap();
    assert_eq!(
        scratch.run("./funcslower -Pct --dry-run ./calls:sle* 1").text(),
        "sleeper\nsleeps\n"
    );
}

#[test]
fn a_call_is_split_into_time_on_and_off_the_cpu() {
    let scratch = Scratch::with("calls");
    let steal = Steal::from_now();
    let traced = trace(
        &scratch,
        "./calls split",
        "funcslower --split --format json ./calls:works_and_waits 0",
    );
    let (on_cpu, off_cpu) =
        (milliseconds(&traced, "on_cpu_ns")[0], milliseconds(&traced, "off_cpu_ns")[0]);
    steal.assert_milliseconds("the work", on_cpu, 45.0..95.0);
    assert!(off_cpu >= 99.0, "{traced:?}");
    let shown = |threshold| {
        trace(
            &scratch,
            "./calls split",
            &format!("funcslower -C ./calls:works_and_waits {threshold}"),
        )
        .stdout
        .lines()
        .count()
    };
    assert_eq!((shown("40ms"), shown("145ms")), (1, 0));
}

#[test]
fn a_go_function_that_grows_its_stack_and_changes_threads_is_timed() {
    let scratch = Scratch::default();
    scratch.build("go build -o grows", "grows.go");
    let traced = trace(&scratch, "./grows", "funcslower --format json ./grows:main.work 0");
    let durations = milliseconds(&traced, "duration_ns");
    assert!(
        durations.len() == 50 && durations.iter().all(|duration| *duration >= 20.0),
        "{traced:?}"
    );
    assert_eq!(count(&trace(&scratch, "./grows", "funccount --format json ./grows:main.work")), 50);
}

#[test]
fn a_function_that_throws_or_panics_lives_and_its_returns_are_timed() {
    for (how, source, function) in [
        ("g++", "throws.cpp", "db::query"),
        ("g++", "throws.cpp", "_ZN2db5queryEi"),
        ("rustc -O", "panics.rs", "panics::q*"),
    ] {
        let scratch = Scratch::default();
        let traced = trace(
            scratch.build(&format!("{how} -o app"), source),
            "./app",
            &format!("funcslower --format json ./app:{function} 4ms"),
        );
        assert!(
            traced.events().len() == 5 && traced.stderr.contains("5 calls were not timed"),
            "{traced:?}"
        );
    }
}

#[test]
fn recursive_calls_pair_up_at_any_depth() {
    let scratch = Scratch::with("calls");
    for depth in [5, 100] {
        let durations = milliseconds(
            &trace(
                &scratch,
                &format!("./calls recurse {depth}"),
                "funcslower --format json ./calls:recurse 0",
            ),
            "duration_ns",
        );
        // Each level adds its own sleep of 10 ms, which may overrun.
        let mut steps = Vec::from_iter(
            [0.0].iter().chain(&durations).zip(&durations).map(|(inner, outer)| outer - inner),
        );
        steps.sort_by(f64::total_cmp);
        assert!(steps.len() == depth && steps[0] >= 10.0 && steps[0] < 15.0, "{durations:?}");
    }
}

#[test]
fn a_longjmp_is_counted_and_shifts_no_later_pair_and_a_tail_call_is_timed() {
    let scratch = Scratch::with("calls");
    let steal = Steal::from_now();
    let traced = trace(&scratch, "./calls longjmp", "funcslower --format json ./calls:may_jump 0");
    let durations = milliseconds(&traced, "duration_ns");
    assert!(durations.len() == 1 && traced.stderr.contains("1 calls were not timed"), "{traced:?}");
    steal.assert_milliseconds("the call that returns", durations[0], 10.0..100.0);

    assert!(
        scratch.run("objdump --disassemble=ends_in_jump calls").text().contains("jmp"),
        "the set-up has a tail call"
    );
    let traced = trace(&scratch, "./calls tail", "funcslower --format json ./calls:ends_in_jump 0");
    let [duration] = milliseconds(&traced, "duration_ns")[..] else { panic!("{traced:?}") };
    steal.assert_milliseconds("the tail call", duration, 20.0..100.0);
}

#[test]
fn an_ifunc_and_a_function_with_two_versions_count_their_implementations() {
    let scratch = Scratch::with("calls");
    for function in ["strlen", "memcpy"] {
        let calls = count(&trace(
            &scratch,
            "./calls strings 1000",
            &format!("funccount --format json libc:{function}"),
        ));
        // Printing the result makes a few more.
        assert!((1000..1020).contains(&calls), "{function}: {calls}");
    }
}

#[test]
fn a_function_in_a_container_is_found_in_the_containers_own_file() {
    let scratch = Scratch::default();
    scratch.write("root/bin/.keep", "");
    scratch.build("gcc -static -o root/bin/true", "calls.c");
    assert_eq!(
        count(&trace(
            &scratch,
            "unshare --mount chroot root /bin/true quick 70",
            "funccount --format json /bin/true:quick"
        )),
        70
    );
}

#[test]
fn functrace_shows_each_call_with_its_caller() {
    let traced = trace(&Scratch::with("calls"), "./calls sleeps", "functrace -H ./calls:nap");
    assert!(traced.stdout.starts_with('#') && traced.stdout.contains("TASK-PID"));
    assert_eq!(
        traced
            .stdout
            .lines()
            .filter(
                |line| line.trim_start().starts_with("calls-") && line.ends_with(": nap <-sleeps")
            )
            .count(),
        25,
        "{traced:?}"
    );
}

#[test]
fn funccount_prints_intervals_that_add_up_and_the_top_few() {
    let scratch = Scratch::with("calls");
    let intervals =
        trace(&scratch, "./calls sleeps", "funccount -i 0.3 --format json ./calls:nap").events();
    let sum: u64 =
        intervals.iter().filter_map(|interval| interval["rows"][0]["count"].as_u64()).sum();
    assert!(intervals.len() >= 3 && sum == 25, "{intervals:?}");
    let table = trace(&scratch, "./calls sleeps", "funccount -t 1 ./calls:{nap,sleeps}").stdout;
    assert_eq!(table, format!("\n{:30} {:>8}\n{:30} {:8}\n", "FUNC", "COUNT", "nap", 25));
}

#[test]
fn funclatency_gives_a_histogram_and_percentiles() {
    let scratch = Scratch::with("calls");
    let result: Value =
        trace(&scratch, "./calls sleeps", "funclatency -m --format json ./calls:nap").json();
    let percentile = |name: &str| result[name].as_f64().unwrap() / 1e6;
    assert!(
        result["count"] == 25
            && (1.9..20.0).contains(&percentile("p50_ns"))
            && percentile("p90_ns") > 190.0,
        "{result}"
    );
    let table = trace(&scratch, "./calls sleeps", "funclatency -m ./calls:nap").stdout;
    assert!(
        table.contains("msecs               : count") && table.contains("128 -> 255        : "),
        "{table}"
    );
}

#[test]
fn a_flood_of_events_is_counted_as_printed_or_lost() {
    // Nothing reads the tracer's output until the workload is over, so its queues fill.
    let scratch = Scratch::with("calls");
    let mut program = held(&scratch, "./calls quick 700000");
    let mut tracer = scratch
        .run(&format!("profctl functrace ./calls:quick -p {}", program.pid()))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .start();
    tracer.wait_for_message("Tracing ");
    release(&mut program);
    program.wait().ok();
    let traced = tracer.wait().ok();
    let losses = traced
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("Lost ")?.split(' ').next()?.parse::<usize>().ok());
    let lost: usize = losses.sum();
    assert!(lost > 0 && traced.stderr.contains("narrow the glob"), "{}", traced.stderr);
    assert_eq!(traced.stdout.lines().count() + lost, 700_000);
}

#[test]
fn a_reader_that_has_had_enough_ends_the_command_quietly() {
    let scratch = Scratch::with("calls");
    let mut program = held(&scratch, "./calls stalls 1");
    release(&mut program);
    let line = format!(
        "{} functrace -p {} ./calls:nap | head -n 1",
        system_tests::built("profctl").display(),
        program.pid()
    );
    let finished = scratch.run("timeout 60 bash -o pipefail -c").arg(line).finish().ok();
    assert!(
        finished.stdout.contains("nap <-") && finished.stderr.lines().count() == 1,
        "{finished:?}"
    );
}

#[test]
fn what_cannot_be_traced_gets_a_cause_and_a_remedy() {
    let scratch = Scratch::with("calls");
    let program = held(&scratch, "./calls quick");
    let run = |arguments: &str| {
        scratch.run(&format!("profctl {arguments} -d 0.1 -p {}", program.pid())).finish()
    };
    let misspelt = run("funccount ./calls:recruse");
    misspelt.assert_refused(1, "no function in ./calls matches");
    assert!(misspelt.stderr.contains("did you mean recurse"), "{misspelt:?}");
    run("funccount nowhere:f").assert_refused(1, "there is no program or library nowhere");
    run("funclatency ./calls:dozes").assert_refused(1, "it never returns");

    // Nothing is attached to this kernel, whatever it offers.
    let doctor = scratch.run("profctl doctor --format json").finish().json();
    let check = doctor["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == "kernel_functions")
        .unwrap();
    let listed = run("funccount --dry-run do_nanosleep");
    if check["verdict"] == "ok" {
        assert_eq!(listed.ok().stdout, "do_nanosleep\n");
    } else {
        listed.assert_refused(1, "without kprobes (CONFIG_KPROBE_EVENTS), and it refuses fentry");
    }
}
