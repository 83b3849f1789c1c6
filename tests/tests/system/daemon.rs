//! The agent as a service: its config, its socket, its log and its end.

use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::Value;
use system_tests::agent::Agent;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::wait_for;

#[test]
fn a_line_that_bpf_logs_reaches_the_structured_log_and_the_totals_add_up() {
    let scratch = Scratch::with("split");
    let mut shell =
        scratch.run("sh -c").arg("read line; ./split 0.3 >/dev/null; read line").start();
    let agent = Agent::start(
        &scratch,
        "log_format: json\nlog_level: debug\n",
        &format!("--pid {} --children", shell.pid()),
    );
    writeln!(shell.0.stdin.as_mut().unwrap()).unwrap();
    wait_for("the child's samples", || {
        (agent.status()["samples_reported"].as_u64() > Some(10)).then_some(())
    });
    let log = Vec::from_iter(
        agent.stop().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );

    let from_bpf = log.iter().find(|entry| {
        entry["message"].as_str().unwrap().ends_with(&format!("a child of {}", shell.pid()))
    });
    assert!(from_bpf.is_some_and(|entry| entry.to_string().contains("profiler_ebpf")), "{log:?}");
    let last = log.last().unwrap();
    assert!(
        last["message"] == "stopped" && last["taken"] == last["reported"] && last["lost"] == 0,
        "{last}"
    );
    assert!(!scratch.path("agent.sock").exists());
}

#[test]
fn samples_that_find_the_ring_full_are_counted() {
    let scratch = Scratch::with("stacks");
    let program = scratch.run("./stacks recurse 600 500").start();
    let agent = Agent::start(
        &scratch,
        "log_format: json\nfrequency: 5000\n",
        &format!("--pid {}", program.pid()),
    );
    agent.wait_for_samples(5000);
    agent.process.signal(Signal::SIGSTOP);
    scratch.run("./stacks sort 2").finish().ok();
    agent.process.signal(Signal::SIGCONT);
    wait_for("the loss to show", || agent.status()["samples_lost"]["ring_full"].as_u64());
    assert!(scratch.run("profctl top --format json").finish().json()["lost"].as_u64() > Some(0));
    let last: Value = serde_json::from_str(agent.stop().lines().last().unwrap()).unwrap();
    let count = |key: &str| last[key].as_u64().unwrap();
    assert_eq!(count("taken"), count("reported") + count("lost"));
}

#[test]
fn only_root_and_the_configured_group_can_open_the_socket() {
    let scratch = Scratch::default();
    let idle = scratch.run("sleep 600").start();
    let group = nix::unistd::Group::from_name("daemon").unwrap().unwrap().gid.as_raw();
    let _agent = Agent::start(&scratch, "socket_group: daemon", &format!("--pid {}", idle.pid()));
    assert!(scratch.run_as(4001, group, "profctl status").text().contains("99 Hz"));
    scratch.run_as(4001, 4001, "profctl status").finish().assert_refused(1, "you may not open");
}

#[test]
fn a_second_agent_is_refused_and_one_after_a_crash_is_not() {
    let scratch = Scratch::default();
    let idle = scratch.run("sleep 600").start();
    let flags = format!("--pid {}", idle.pid());
    let first = Agent::start(&scratch, "", &flags);
    let second = scratch
        .run(&format!("profiler-agent --config agent.yaml --socket agent.sock {flags}"))
        .finish();
    second.assert_refused(1, "another agent is serving");
    assert_eq!(first.status()["pid"], first.process.0.id());
    drop(first);
    scratch.run("profctl status").finish().assert_refused(1, "no agent is serving");
    Agent::start(&scratch, "", &flags).stop();
}

#[test]
fn a_query_with_no_samples_says_why() {
    let scratch = Scratch::default();
    scratch.run("profctl top").finish().assert_refused(1, "no agent is serving");
    let idle = scratch.run("sleep 600").start();
    let agent = Agent::start(&scratch, "", &format!("--pid {}", idle.pid()));
    wait_for("the first block", || agent.status()["oldest"].as_str().map(drop));
    let top = |flags: &str| scratch.run(&format!("profctl top {flags}")).finish();
    top(&format!("--pid {}", idle.pid())).assert_refused(1, "was idle");
    top("--pid 4194304").assert_refused(1, "there is no process 4194304");
    top("--until 1h").assert_refused(1, "no data for that range");
    top("--since soon").assert_refused(2, "is not a time");
}

#[test]
fn a_bad_config_value_is_named_and_an_unknown_key_only_fails_the_check() {
    let scratch = Scratch::default();
    let check = |config| {
        scratch.write("checked.yaml", config);
        scratch.run("profiler-agent --check-config --config checked.yaml").finish()
    };
    check("frequency: 0").assert_refused(1, "frequency is 0");
    check("unwind: fast").assert_refused(1, "unwind: unknown variant `fast`");
    check("frequenzy: 49").assert_refused(1, "unknown keys: frequenzy");
    assert!(check("frequency: 49").ok().stdout.contains("49 Hz"));

    let idle = scratch.run("sleep 600").start();
    let agent = Agent::start(
        &scratch,
        "frequenzy: 49\nfrequency: 19\n",
        &format!("--pid {} -F 29", idle.pid()),
    );
    assert_eq!(agent.status()["frequency_hz"], 29);
    assert!(agent.stop().contains("frequenzy"));
}

#[test]
fn bpf_says_why_a_walk_stopped_at_debug_level_and_at_no_other() {
    let scratch = Scratch::with("split");
    let program = scratch.run("./split").start();
    let said = ["debug", "info"].map(|level| {
        let flags = format!("--log-level {level} --pid {}", program.pid());
        let agent = Agent::start(&scratch, "", &flags);
        agent.wait_for_samples(5);
        agent.stop().contains(&format!("the walk of process {} stopped after", program.pid()))
    });
    assert_eq!(said, [true, false]);
}
