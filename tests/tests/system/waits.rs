//! Where the waiting went, and the agent's standing rules.

use std::process::Stdio;

use serde_json::Value;
use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::held::{held, release};
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{Steal, assert_near, wait_for};

/// The profile in microseconds, and what the workload printed.
fn record(scratch: &Scratch, workload: &str, flags: &str) -> (Folded, String) {
    let mut program = held(scratch, workload);
    let line =
        format!("profctl record --off-cpu -o out.folded -o out.pprof -p {} {flags}", program.pid());
    let mut recorder = scratch.run(&line).stderr(Stdio::piped()).start();
    recorder.wait_for_message("Recording");
    release(&mut program);
    recorder.wait().ok();
    let _ = program.0.kill();
    (Folded::parse(&scratch.read("out.folded")), program.wait().stdout)
}

fn milliseconds(profile: &Folded, path: &str) -> f64 {
    profile.count(path) as f64 / 1e3
}

#[test]
fn a_recording_has_waits_with_whole_stacks_beside_cpu_time() {
    let scratch = Scratch::with("calls");
    let steal = Steal::from_now();
    let (profile, _) = record(&scratch, "./calls split", "");
    profile.assert_whole(
        "do_nanosleep_[k]",
        "main;works_and_waits;nap;..;do_nanosleep_[k];schedule_[k]",
    );
    steal.assert_milliseconds(
        "the sleep",
        milliseconds(&profile, "nap;..;__schedule_[k];[asleep]"),
        95.0..145.0,
    );
    steal.assert_milliseconds(
        "the work",
        milliseconds(&profile.without("[asleep]").without("[runnable]"), "works_and_waits"),
        35.0..75.0,
    );
    assert!(
        scratch
            .run("go tool pprof -sample_index=off_cpu -top out.pprof")
            .text()
            .contains("[asleep]")
    );
}

#[test]
fn a_thread_that_wakes_on_another_cpu_has_its_true_blocked_time() {
    let steal = Steal::from_now();
    let (profile, printed) = record(&Scratch::with("calls"), "./calls migrate", "");
    assert!(printed.contains("woke on 1"), "{printed}");
    steal.assert_milliseconds(
        "the sleep",
        milliseconds(&profile, "migrates;nap;..;[asleep]"),
        390.0..470.0,
    );
}

#[test]
fn a_thread_that_is_still_blocked_at_the_end_has_the_part_inside_the_recording() {
    let scratch = Scratch::with("calls");
    let steal = Steal::from_now();
    let (profile, _) = record(&scratch, "./calls stuck", "-d 1");
    profile.assert_whole("stuck", "stuck");
    steal.assert_milliseconds(
        "the wait",
        milliseconds(&profile, "stuck;..;*sys_pause_[k];..;[asleep]"),
        700.0..1500.0,
    );

    // This one never runs at all while it is recorded.
    let idle = held(&scratch, "./calls stuck");
    let (profile, _) = scratch.record(&format!("--off-cpu -d 0.5 -p {}", idle.pid()));
    profile.assert_whole("[asleep]", "_start;..;main");
    steal.assert_milliseconds("the wait", milliseconds(&profile, "[asleep]"), 475.0..1000.0);
}

#[test]
fn time_spent_runnable_is_told_apart_from_time_asleep() {
    // Two threads need 400 ms each of one CPU, so each waits for about as long.
    let (profile, _) = record(&Scratch::with("calls"), "./calls compete", "--min-wait 10us");
    let (runnable, asleep) = (
        milliseconds(&profile, "competes;..;[runnable]"),
        milliseconds(&profile, "competes;..;[asleep]"),
    );
    assert!(runnable > 600.0 && asleep < runnable / 10.0, "{runnable} and {asleep}:\n{profile}");
}

#[test]
fn the_agent_records_long_waits_by_default_and_idle_threads_crowd_out_no_stall() {
    let scratch = Scratch::with("calls");
    // These wake some 8,000 times a second, far above the limit.
    let mut program = held(&scratch, "./calls stalls 500");
    release(&mut program);
    let agent = Agent::start(&scratch, "", &format!("--pid {}", program.pid()));
    let top = || scratch.run("profctl top --kind off-cpu --format json").finish();
    let result = wait_for("four seconds", || {
        Some(top())
            .filter(|top| top.status == Some(0))
            .map(|top| top.json())
            .filter(|top| top["covered_ns"].as_u64() > Some(4_000_000_000))
    });
    let row =
        result["rows"].as_array().unwrap().iter().find(|row| row["name"] == "stalls").unwrap();
    // It sleeps for 100 ms of every 110, and for less of the time on a busy machine.
    assert!(
        row["total_ns"].as_f64().unwrap() > 0.7 * result["covered_ns"].as_f64().unwrap(),
        "{row}"
    );
    assert!(
        result["kind"] == "off-cpu" && result["samples"].as_u64() > Some(10_000),
        "{}",
        result["samples"]
    );
    agent.folded("--kind off-cpu").assert_whole("stalls", "main;..;stalls");
    assert_eq!(scratch.run("profctl top --format json").finish().json()["lost"], 0);
}

#[test]
fn thinned_waits_add_up_to_what_the_workloads_own_clock_saw() {
    thinned_waits_add_up(60);
}

#[test]
fn the_waits_of_so_many_pollers_that_most_are_never_examined_add_up_too() {
    thinned_waits_add_up(400);
}

#[test]
fn the_polls_of_idle_threads_add_up_and_keep_their_own_kernel_stacks() {
    let scratch = Scratch::default();
    let command = format!("/usr/bin/python3 {} >threads", workload("idlers.py").display());
    let (_, seconds, _, agent) = naps_under_the_agent(&scratch, &command);
    let waits = agent.folded("--kind off-cpu");
    for (function, call, other) in
        [("on_lock", "futex", "select"), ("in_select", "select", "futex")]
    {
        let own = waits.with(function);
        let in_kernel = |part: &str| {
            let has = |name: &String| name.ends_with("_[k]") && name.contains(part);
            own.filter(|stack| stack.iter().any(has)).total() as f64 / 1e6
        };
        assert_near(function, in_kernel(call), seconds / 2.0, 0.75);
        assert_eq!(in_kernel(other), 0.0, "{own}");
    }
}

/// There the time of most switches comes from the scheduler's clock.
#[test]
fn waits_keep_their_length_on_a_cpu_that_does_little_but_switch() {
    let scratch = Scratch::with("naps");
    let (rows, gaps, ..) = naps_under_the_agent(
        &scratch,
        "taskset -c 0 perf bench sched pipe -T -l 100000000 >/dev/null & taskset -c 0 ./naps sleep 1 20 150 >threads; kill $!",
    );
    let row = rows.iter().find(|row| row["name"] == "nap").unwrap();
    assert_eq!(row["count"], 20);
    assert_near("the total", row["total_ns"].as_f64().unwrap() / 1e9, gaps, gaps / 100.0);
}

/// Returns the waits by site, the seconds of naps by the workload's own clock, and the agent with its status.
fn naps_under_the_agent<'a>(
    scratch: &'a Scratch,
    command: &str,
) -> (Vec<Value>, f64, Value, Agent<'a>) {
    let script = format!("read line; {command}; echo >done; read line");
    let mut shell = scratch.run("sh -c").arg(script).start();
    let agent = Agent::start(scratch, "", &format!("--pid {} --children", shell.pid()));
    release(&mut shell);
    wait_for("the end", || scratch.path("done").exists().then_some(()));
    let status = agent.wait_for_all_until_now();
    let threads = scratch.read("threads");
    let gaps: f64 =
        threads.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    let sites = scratch.run("profctl top --kind off-cpu --by site --format json").finish().json();
    println!("{sites}, and {gaps} s by the workload's clock");
    (sites["rows"].as_array().unwrap().clone(), gaps, status, agent)
}

fn thinned_waits_add_up(pollers: u32) {
    let (scratch, waits) = (Scratch::with("naps"), f64::from(100 * pollers));
    let (rows, gaps, status, _) =
        naps_under_the_agent(&scratch, &format!("./naps sleep {pollers} 100 60 >threads"));
    let row = &rows[0];
    assert_eq!(row["name"], "nap");
    assert_near("the total", row["total_ns"].as_f64().unwrap() / 1e9, gaps, gaps / 10.0);
    assert_near("the count", row["count"].as_f64().unwrap(), waits, waits / 10.0);
    let walks =
        status["walks_in_kernel"].as_u64().unwrap() + status["walks_in_agent"].as_u64().unwrap();
    assert!(walks < 1000.max(6 * u64::from(pollers)), "{walks} stacks were walked");
}

#[test]
fn tables_and_differences_of_waits_go_by_site_and_json_stays_by_function() {
    let scratch = Scratch::with("naps");
    for milliseconds in [100, 300] {
        scratch.run(&format!("profctl record --off-cpu -o {milliseconds}.profcap -- ./naps sleep 2 1 {milliseconds}")).finish().ok();
    }
    let print = |line: &str| scratch.run(&format!("profctl {line} --kind off-cpu")).text();
    let top = print("top -i 300.profcap");
    assert!(top.contains("LONGEST") && top.lines().nth(3).unwrap().ends_with("  nap"), "{top}");
    assert!(print("top -i 300.profcap --format json").contains("do_nanosleep"));
    let diff = print("diff 100.profcap 300.profcap");
    assert!(
        diff.lines().nth(6).is_some_and(|row| row.ends_with("  nap") && row.contains('+')),
        "{diff}"
    );
    assert!(print("heatmap -i 300.profcap -o -").contains("waiting"));
}

#[test]
fn a_kind_that_is_switched_off_is_an_error_that_says_so() {
    let scratch = Scratch::default();
    let idle = scratch.run("sleep 600").start();
    let _agent =
        Agent::start(&scratch, "off_cpu: {enabled: false}", &format!("--pid {}", idle.pid()));
    scratch.run("profctl top --kind off-cpu").finish().assert_refused(1, "records no waits");
    scratch.run("profctl stalls").finish().assert_refused(1, "records no waits");
    scratch.run("profctl slow").finish().assert_refused(1, "no rules for slow calls");
}

#[test]
fn stored_calls_and_waits_are_served_after_they_are_switched_off() {
    let scratch = Scratch::with("calls");
    let mut program = held(&scratch, "./calls stalls 1");
    release(&mut program);
    let flags = format!("--pid {}", program.pid());
    let agent =
        Agent::start(&scratch, "slow_calls: [{functions: './calls:nap', threshold: 1ms}]", &flags);
    let shows = |command: &str| scratch.run(command).finish().stdout.contains("nap");
    let both = |source: &str| {
        ["slow", "top --kind off-cpu -n 0"].map(|view| shows(&format!("profctl {view} {source}")))
    };
    wait_for("a call and a wait", || (both("") == [true; 2]).then_some(()));
    agent.stop();
    let _agent = Agent::start(&scratch, "off_cpu: {enabled: false}", &flags);
    scratch.run("profctl export --since 5m --format capture -o all").finish().ok();
    assert_eq!(["--since 5m", "-i all"].map(both), [[true; 2]; 2]);
}

#[test]
fn a_standing_rule_records_slow_calls_with_stacks_under_its_rate_limit() {
    let scratch = Scratch::with("calls");
    let mut program = held(&scratch, "./calls stalls 20");
    let config = "slow_calls:
      - {functions: './calls:stalls', threshold: 100ms}
      - {functions: './calls:nap', threshold: 50ms, max_per_second: 2}
      - {functions: './calls:missing', threshold: 1s}";
    let agent = Agent::start(&scratch, config, &format!("--pid {}", program.pid()));
    release(&mut program);
    let of = |events: &[serde_json::Value], function: &str| {
        Vec::from_iter(events.iter().filter(|event| event["function"] == function).cloned())
    };
    let slow = || scratch.run("profctl slow --format json").finish();
    let finished = wait_for("slow calls", || {
        Some(slow()).filter(|slow| of(&slow.events(), "stalls").len() >= 10)
    });

    let stall = &of(&finished.events(), "stalls")[0];
    assert!(
        stall["stack"][0] == "_start"
            && stall["stack"].as_array().unwrap().last().unwrap() == "stalls",
        "{stall}"
    );
    assert!(
        stall["off_cpu_ns"].as_u64() > Some(99_000_000)
            && stall["on_cpu_ns"].as_u64() > Some(9_000_000),
        "{stall}"
    );
    assert!(
        (2..15).contains(&of(&finished.events(), "nap").len())
            && finished.stderr.contains("rate_limit"),
        "{finished:?}"
    );
    assert!(agent.status()["rules"][2]["error"].as_str().unwrap().contains("no function in"));
    let request = r#"{"selection":{"kind":"KIND_CALL"}}"#;
    assert!(scratch.run(&format!("grpcurl -plaintext -unix -d {request} agent.sock profiler.v1.Profiler/StreamSamples")).text().contains("onCpuNs"));
}
