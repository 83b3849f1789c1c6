//! Pushes through refusals and rate limits. Each sample arrives once, or is counted as dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use profiler_agent::config::Config;
use profiler_model::time::UnixNanos;
use serde_json::{Value, json};
use system_tests::agent::Agent;
use system_tests::process::{Run, Running};
use system_tests::receiver::Receiver;
use system_tests::scratch::Scratch;
use system_tests::{generated, wait_for};
use tonic::Code;

const PROTOCOLS: [&str; 2] = ["pyroscope", "otlp"];

/// One push for each protocol.
fn config(receivers: &[Receiver; 2], keys: &str) -> String {
    let pushes = PROTOCOLS.iter().zip(receivers).map(|(protocol, Receiver { url, .. })| {
        format!("  - {{protocol: {protocol}, url: '{url}', interval: 1s, {keys}}}\n")
    });
    format!("off_cpu: {{enabled: false}}\npush:\n{}", String::from_iter(pushes))
}

fn counts(status: &Value, key: &str) -> [u64; 2] {
    [0, 1].map(|push| status["pushes"][push][key].as_u64().unwrap())
}

fn light_load<'a>(scratch: &'a Scratch, config: &str) -> (Running, Agent<'a>) {
    let program = scratch.build("gcc -o bursts", "bursts.c").run("./bursts").start();
    let agent = Agent::start(scratch, config, &format!("--pid {}", program.pid()));
    (program, agent)
}

/// Ends the program, and waits until each of its samples is accounted for. Returns how many each
/// push has dropped.
fn settle(program: Running, agent: &Agent, receivers: &[Receiver; 2]) -> [u64; 2] {
    drop(program);
    let ended = jiff::Timestamp::now();
    let status = wait_for("each sample to be sent or dropped", || {
        let status = agent.status();
        let until: jiff::Timestamp =
            status["history"]["tiers"]["samples"]["until"].as_str()?.parse().unwrap();
        let [sent, dropped] = ["samples_sent", "samples_dropped"].map(|key| counts(&status, key));
        let reported = status["samples_reported"].as_u64().unwrap();
        (until > ended && [0, 1].map(|push| sent[push] + dropped[push]) == [reported; 2])
            .then_some(status)
    });
    assert_eq!(
        receivers.each_ref().map(Receiver::accepted_samples),
        counts(&status, "samples_sent")
    );
    assert!(!counts(&status, "samples_sent").contains(&0), "{status}");
    counts(&status, "samples_dropped")
}

#[test]
fn samples_wait_while_the_token_is_refused_and_go_with_the_one_that_replaces_it() {
    let scratch = Scratch::default();
    scratch.write("token", "old");
    let receivers = PROTOCOLS.map(|_| {
        Receiver::start(|request, before| {
            let refusals = [
                (401, Code::Unauthenticated),
                (403, Code::PermissionDenied),
                (404, Code::Unimplemented),
            ];
            (request.authorization != "Bearer new").then_some(refusals[before.len() % 3])
        })
    });
    let (program, agent) = light_load(&scratch, &config(&receivers, "token_file: token"));
    wait_for("refusals", || receivers.iter().all(|each| each.requests().len() >= 3).then_some(()));
    assert_eq!(counts(&agent.status(), "samples_dropped"), [0, 0]);
    scratch.write("token", "new");
    assert_eq!(settle(program, &agent, &receivers), [0, 0]);
}

#[test]
fn what_grows_too_old_during_an_outage_is_counted_as_dropped() {
    let (scratch, is_up) = (Scratch::default(), Arc::new(AtomicBool::new(false)));
    let receivers = PROTOCOLS.map(|_| {
        let is_up = Arc::clone(&is_up);
        Receiver::start(move |_, _| {
            (!is_up.load(Ordering::SeqCst)).then_some((503, Code::Unavailable))
        })
    });
    // A block is 5 s long, so its first samples are too old by the time that it is complete.
    let (program, agent) = light_load(&scratch, &config(&receivers, "max_age: 4s"));
    wait_for("a drop", || (!counts(&agent.status(), "samples_dropped").contains(&0)).then_some(()));
    is_up.store(true, Ordering::SeqCst);
    wait_for("a push", || (!counts(&agent.status(), "samples_sent").contains(&0)).then_some(()));
    assert!(!settle(program, &agent, &receivers).contains(&0));
    assert!(agent.status()["problems"].to_string().contains("became too old"));
}

#[test]
fn a_backlog_of_diverse_stacks_passes_a_receiver_whose_burst_is_small() {
    const BURST: usize = 400_000;
    let scratch = Scratch::default();
    let receivers = PROTOCOLS.map(|_| {
        Receiver::start(|request, _| {
            (request.bytes > BURST).then_some((429, Code::ResourceExhausted))
        })
    });
    generated::write(&scratch.path("data"), Config::default().retention(), UnixNanos::now(), 15);
    let cursors = receivers.iter().map(|receiver| {
        (format!("push {}", receiver.url), json!({"number": 0, "used_unix_ns": 0}))
    });
    scratch.write("data/cursors.json", Value::from_iter(cursors).to_string());
    let idle = scratch.run("sleep 600").start();
    let agent = Agent::start(&scratch, &config(&receivers, ""), &format!("--pid {}", idle.pid()));
    let stored = agent.folded("--since 5m").total();
    assert!(stored > 20_000);
    wait_for("the backlog", || {
        let status = agent.status();
        assert_eq!(counts(&status, "samples_dropped"), [0, 0]);
        counts(&status, "samples_sent").iter().all(|sent| *sent >= stored).then_some(())
    });
    for receiver in &receivers {
        let largest = receiver.requests().iter().map(|request| request.bytes).max().unwrap();
        assert!((BURST + 1..=1 << 20).contains(&largest), "{:?}", receiver.requests());
        assert_eq!(receiver.accepted_samples(), stored);
    }
}

#[test]
fn a_push_cursor_goes_once_it_is_out_of_the_config_and_older_than_the_history() {
    let scratch = Scratch::default();
    let receivers = PROTOCOLS.map(|_| Receiver::start(|_, _| Some((503, Code::Unavailable))));
    let used = |unix_ns: i64| json!({"number": 1, "used_unix_ns": unix_ns});
    let configured = format!("push {}", receivers[0].url);
    let cursors = json!({"push gone": used(0), "push paused": used(UnixNanos::now().0), &configured: used(0)});
    scratch.write("data/cursors.json", cursors.to_string());
    let (_program, _agent) = light_load(&scratch, &config(&receivers, ""));
    let left = wait_for("the old cursor to go", || {
        let cursors: Value = serde_json::from_str(&scratch.read("data/cursors.json")).unwrap();
        cursors["push gone"].is_null().then_some(cursors)
    });
    assert!(left["push paused"].is_object() && left[&configured]["number"] == 1, "{left}");
}
