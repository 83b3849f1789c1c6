//! The TCP listeners: who is let in, scrapes, metrics and health. And reloads.

use nix::sys::signal::Signal;
use serde_json::Value;
use system_tests::agent::{Agent, busy};
use system_tests::certificates::{TOKEN, make_certificates};
use system_tests::process::{Finished, Run};
use system_tests::scratch::Scratch;
use system_tests::{pprof, wait_for};

pub fn url(agent: &Agent, protocol: &str) -> String {
    let listeners = agent.status()["listeners"].take();
    listeners
        .as_array()
        .unwrap()
        .iter()
        .find_map(|listener| listener.as_str()?.strip_prefix(protocol))
        .unwrap()
        .trim()
        .into()
}

/// The status code, which is 000 if there was no answer. The body is in the file `body`.
pub fn curl(scratch: &Scratch, arguments: &str) -> String {
    scratch.write("body", "");
    scratch
        .run(&format!("curl -s --noproxy * -o body -w %{{http_code}} {arguments}"))
        .finish()
        .stdout
}

fn samples(scratch: &Scratch, file: &str) -> u64 {
    pprof::read(scratch.path(file)).iter().map(|sample| sample.count as u64).sum()
}

pub fn reload(scratch: &Scratch, agent: &Agent, config: &str) -> Value {
    let before = agent.status()["reloads"].take();
    scratch.write("agent.yaml", format!("data_dir: data\n{config}"));
    agent.process.signal(Signal::SIGHUP);
    wait_for("the reload", || Some(agent.status()).filter(|status| status["reloads"] != before))
}

#[test]
fn only_the_right_token_or_a_certificate_from_the_right_authority_gets_anything() {
    let scratch = Scratch::default();
    make_certificates(&scratch);
    let common = "log_level: debug\ngrpc: localhost:0\nhttp: localhost:0\ntls: {cert_file: ours-server.pem, key_file: ours-server.key";
    let (_program, agent) = busy(&scratch, &format!("{common}}}\ntoken_file: token"));
    agent.wait_for_samples(20);
    let (grpc, http) = (url(&agent, "grpc"), url(&agent, "http"));
    let top = |flags: &str| scratch.run(&format!("profctl top --agent {grpc} {flags}")).finish();
    let get = |flags: &str| {
        curl(&scratch, &format!("--cacert ours.pem {flags} {http}/debug/pprof/profile?since=1m"))
    };
    let assert_nothing = |finished: Finished, cause| {
        finished.assert_refused(1, cause);
        assert_eq!(finished.stdout, "");
    };

    assert!(top("--ca-cert ours.pem --token-file token").ok().stdout.contains("three"));
    assert_nothing(top("--ca-cert ours.pem"), "token is missing or wrong");
    assert_nothing(top("--ca-cert ours.pem --token-file wrong"), "token is missing or wrong");
    assert_nothing(top("--ca-cert other.pem --token-file token"), "UnknownIssuer");
    assert_eq!(
        [get(""), get("--oauth2-bearer x"), get(&format!("--oauth2-bearer {TOKEN}"))],
        ["401", "401", "200"]
    );
    assert_eq!(
        ["metrics", "healthz"]
            .map(|path| curl(&scratch, &format!("--cacert ours.pem {http}/{path}"))),
        ["401", "200"]
    );
    let listed = scratch
        .run(&format!("grpcurl -cacert ours.pem {} list", grpc.trim_start_matches("https://")))
        .finish();
    assert!(listed.stderr.contains("Unauthenticated"), "{listed:?}");

    assert_eq!(
        reload(&scratch, &agent, &format!("{common}, client_ca_file: ours.pem}}"))["config_error"],
        ""
    );
    let identity =
        |authority: &str| format!("--cert {authority}-client.pem --key {authority}-client.key");
    assert!(top(&format!("--ca-cert ours.pem {}", identity("ours"))).ok().stdout.contains("three"));
    assert_nothing(top(&format!("--ca-cert ours.pem {}", identity("other"))), "did not answer");
    assert_nothing(top("--ca-cert ours.pem --token-file token"), "did not answer");
    assert_eq!([get(""), get(&identity("other")), get(&identity("ours"))], ["000", "000", "200"]);
    assert!(!agent.stop().contains(TOKEN));
}

#[test]
fn a_listener_beyond_loopback_needs_tls_and_authentication_or_an_opt_in() {
    let scratch = Scratch::default();
    make_certificates(&scratch);
    let check = |config: &str| {
        scratch.write("checked.yaml", config);
        scratch.run("profiler-agent --check-config --config checked.yaml").finish()
    };
    let tls = "tls: {cert_file: ours-server.pem, key_file: ours-server.key}";
    for config in
        ["http: 0.0.0.0:1", "grpc: :1\ntoken_file: token", &format!("http: '[::]:1'\n{tls}")]
    {
        check(config).assert_refused(1, "is beyond loopback");
    }
    check(&format!("http: 0.0.0.0:1\n{tls}\ntoken_file: token")).ok();
    check("http: 0.0.0.0:1\nallow_insecure_listeners: true").ok();
    check(&tls.replace("ours-server.key", "other.key")).assert_refused(1, "does not go with");
    check("token_file: /dev/null").assert_refused(1, "does not hold a token");
    let with_password =
        check(&format!("push: [{{protocol: otlp, url: 'http://me:{TOKEN}@localhost:1'}}]"));
    with_password.assert_refused(1, "holds a password");
    assert!(!with_password.stderr.contains(TOKEN));
}

#[test]
fn go_tool_pprof_fetches_over_http_and_the_metrics_pass_promtool() {
    let scratch = Scratch::default();
    let (program, agent) = busy(&scratch, "http: 127.0.0.1:0");
    let http = url(&agent, "http");
    let mut fetch = scratch.run(&format!(
        "go tool pprof -top {http}/debug/pprof/profile?seconds=2&pid={}",
        program.pid()
    ));
    let top = fetch.env("PPROF_TMPDIR", scratch.path("")).text();
    assert!(top.contains("Duration: 2s") && top.contains(" three"), "{top}");
    assert_eq!(curl(&scratch, &format!("{http}/debug/pprof/profile?since=5m&unit=none")), "200");
    assert_eq!(samples(&scratch, "body"), 0);
    for query in ["seconds=9999", "since=soon", "kind=heap", "pid=x", "cursor=a&since=1m"] {
        assert_eq!(
            curl(&scratch, &format!("{http}/debug/pprof/profile?{query}")),
            "400",
            "{query}"
        );
    }
    assert_eq!(curl(&scratch, &format!("-H Host:profiles.example {http}/metrics")), "401");

    assert_eq!(curl(&scratch, &format!("{http}/metrics")), "200");
    let metrics = scratch.shell("promtool check metrics <body").read("body");
    let value = |name: &str| {
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
            .unwrap()
    };
    assert!(
        value("profiler_samples_reported_total") > 20.0
            && value("profiler_whole_stacks_ratio") > 0.9,
        "{metrics}"
    );
    assert_eq!(value(r#"profiler_samples_lost_total{kind="cpu",reason="ring_full"}"#), 0.0);
    for name in
        ["process_cpu_seconds_total", "process_resident_memory_bytes", "profiler_bpf_memory_bytes"]
    {
        assert!(value(name) > 0.0, "{metrics}");
    }
}

#[test]
fn scrapes_with_a_cursor_neither_miss_nor_repeat_a_sample_even_across_a_restart() {
    let (scratch, config) = (Scratch::default(), "http: 127.0.0.1:0\nfrequency: 499");
    let (program, agent) = busy(&scratch, config);
    let scrape = |agent: &Agent, name: &str| {
        curl(
            &scratch,
            &format!("{}/debug/pprof/profile?seconds=10&cursor={name}", url(agent, "http")),
        )
    };
    let mut scraped = 0;
    for _ in 0..5 {
        assert_eq!(scrape(&agent, "a"), "200");
        scraped += samples(&scratch, "body");
        agent.wait_for_samples(100);
    }
    agent.stop();
    drop(program);
    let idle = scratch.run("sleep 600").start();
    let agent = Agent::start(&scratch, config, &format!("--pid {}", idle.pid()));
    scrape(&agent, "a&comm=split");
    assert!(samples(&scratch, "body") >= 100);
    assert_eq!(
        scraped + samples(&scratch, "body"),
        agent.folded("--since 5m --comm split").total()
    );

    let address = url(&agent, "http");
    let codes = scratch.run(&format!("curl -s --noproxy * -o /dev/null -w %{{http_code}}\\n {address}/debug/pprof/profile?cursor=[1-64]")).text();
    assert_eq!((codes.matches("200").count(), codes.lines().last()), (63, Some("429")));
}

#[test]
fn a_reload_leaves_no_gap_and_an_invalid_one_keeps_the_old_config() {
    let scratch = Scratch::default();
    let (_program, agent) = busy(&scratch, "");
    agent.wait_for_samples(30);
    assert_eq!(reload(&scratch, &agent, "frequency: 499\nhttp: localhost:0")["frequency_hz"], 499);
    let http = url(&agent, "http");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (config, cause) in [
        ("frequency: fast", "frequency"),
        ("token_file: none", "cannot read"),
        (&format!("grpc: {}", taken.local_addr().unwrap()), "cannot listen"),
    ] {
        let status = reload(&scratch, &agent, config);
        assert!(
            status["frequency_hz"] == 499
                && status["config_error"].as_str().unwrap().contains(cause),
            "{status}"
        );
        assert_eq!(curl(&scratch, &format!("{http}/healthz")), "200");
    }
    assert_eq!(reload(&scratch, &agent, "frequency: 49")["config_error"], "");
    agent.wait_for_samples(20);
    assert_eq!(curl(&scratch, &format!("{http}/healthz")), "000");

    let top = scratch.run("profctl top --since 5m --format json").finish().json();
    let [from, until] = ["from", "until"]
        .map(|key| top[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_nanosecond());
    assert_eq!(top["covered_ns"], (until - from) as u64, "each moment is covered exactly once");
}
