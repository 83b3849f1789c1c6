//! Pushing to a real OpenTelemetry Collector, and to a stand-in for Pyroscope.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::Signal;
use profiler_proto::pyroscope::PushRequest;
use prost::Message;
use system_tests::agent::{Agent, busy};
use system_tests::certificates::make_certificates;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{optional_tool, pprof, project, wait_for};

fn sums(profile: Folded) -> BTreeMap<Vec<String>, u64> {
    let mut sums = BTreeMap::new();
    profile.0.into_iter().for_each(|(stack, count)| *sums.entry(stack).or_default() += count);
    sums
}

fn sent(agent: &Agent) -> u64 {
    agent.status()["pushes"][0]["samples_sent"].as_u64().unwrap()
}

#[test]
fn a_collector_gets_exactly_the_agents_stacks_through_a_minutes_outage_and_a_restart() {
    let Some(otelcol) = optional_tool("bin/otelcol") else { return };
    let scratch = Scratch::default();
    make_certificates(&scratch);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let shipped = std::fs::read_to_string(project().join("deploy/collector.yaml")).unwrap();
    let tls =
        "tls: {cert_file: ours-server.pem, key_file: ours-server.key, client_ca_file: ours.pem}";
    scratch.write(
        "collector.yaml",
        shipped
            .replace("debug", "print")
            .replace("\"127.0.0.1:4317\"", &format!("\"{address}\", {tls}")),
    );
    let start_collector = || {
        let append = |name| {
            std::fs::File::options().create(true).append(true).open(scratch.path(name)).unwrap()
        };
        let mut command = scratch.command(&otelcol);
        command
            .args(["--feature-gates", "service.profilesSupport", "--config", "collector.yaml"])
            .stdout(append("received"))
            .stderr(append("collector.log"))
            .start()
    };
    let mut collector = start_collector();
    let files = "ca_file: ours.pem, cert_file: ours-client.pem, key_file: ours-client.key";
    let config = format!(
        "push: [{{protocol: otlp, url: 'https://{address}', interval: 1s, labels: {{team: web}}, {files}}}]"
    );
    let program = scratch.build("gcc -o bursts", "bursts.c").run("./bursts").start();
    let flags = format!("--pid {}", program.pid());
    let agent = Agent::start(&scratch, &config, &flags);
    wait_for("a push", || (sent(&agent) > 0).then_some(()));

    collector.signal(Signal::SIGTERM);
    collector.wait().ok();
    std::thread::sleep(Duration::from_secs(58));
    assert!(agent.status()["pushes"][0]["error"].as_str().unwrap().contains("refused"));
    assert!(agent.stop().contains("cannot push"));
    let agent = Agent::start(&scratch, &config, &flags);
    agent.wait_for_samples(10);
    drop(program);
    let _collector = start_collector();

    let received = || {
        let text = scratch.read("received");
        sums(Folded::parse(&String::from_iter(
            text.split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
                .map(|line| line.split_once('\t').unwrap().1),
        )))
    };
    let ended = jiff::Timestamp::now();
    wait_for("its last samples", || {
        (agent.status()["history"]["tiers"]["samples"]["until"]
            .as_str()?
            .parse::<jiff::Timestamp>()
            .ok()?
            > ended)
            .then_some(())
    });
    let own = sums(agent.folded("--since 10m"));
    let total = own.values().sum::<u64>();
    wait_for("the backlog", || (received().values().sum::<u64>() >= total).then_some(()));
    assert!(total > 300, "{own:?}");
    assert_eq!(received(), own);
    let attributes: serde_json::Value =
        serde_json::from_str(scratch.read("received").split('\t').next().unwrap()).unwrap();
    assert!(
        attributes["team"] == "web"
            && attributes["service.name"].is_string()
            && attributes["host.name"].is_string(),
        "{attributes}"
    );
}

/// Answers with these status lines in turn, and then with 200. It passes on each request with its answer.
fn stand_in(
    listener: TcpListener,
    answers: &'static [&'static str],
) -> mpsc::Receiver<(&'static str, String, Vec<u8>)> {
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (connection, answer) in
            listener.incoming().zip(answers.iter().copied().chain(std::iter::repeat("200 OK")))
        {
            let mut connection = BufReader::new(connection.unwrap());
            let head = Vec::from_iter(
                (&mut connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
            )
            .join("\n");
            let mut body = vec![
                0;
                head.lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                    .unwrap()
            ];
            connection.read_exact(&mut body).unwrap();
            write!(
                connection.get_mut(),
                "HTTP/1.1 {answer}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
            )
            .unwrap();
            if sender.send((answer, head, body)).is_err() {
                break;
            }
        }
    });
    requests
}

#[test]
fn pyroscope_gets_a_labelled_profile_again_after_a_passing_error_and_not_after_a_refusal() {
    let (scratch, listener) = (Scratch::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    scratch.write("token", "secret\n");
    let config = format!(
        "push: [{{protocol: pyroscope, url: 'http://{}', interval: 1s, tenant: web, token_file: token, labels: {{team: a}}}}]",
        listener.local_addr().unwrap()
    );
    let requests = stand_in(listener, &["503 Busy", "429 Slow down\r\nRetry-After: 1", "400 Bad"]);
    let (_program, agent) = busy(&scratch, &config);
    let [first, second, refused, next] =
        std::array::from_fn(|_| requests.recv_timeout(Duration::from_secs(60)).unwrap());
    assert!(first.2 == second.2 && second.2 == refused.2 && refused.2 != next.2);
    for line in [
        "POST /push.v1.PusherService/Push HTTP/1.1",
        "content-type: application/proto",
        "x-scope-orgid: web",
        "authorization: Bearer secret",
    ] {
        assert!(next.1.lines().any(|sent| sent == line), "{}", next.1);
    }
    let samples = |body: &[u8]| {
        let [series] = &PushRequest::decode(body).unwrap().series[..] else {
            panic!("there is one service")
        };
        let labels =
            BTreeMap::from_iter(series.labels.iter().map(|label| (&*label.name, &*label.value)));
        assert!(
            labels["__name__"] == "process_cpu"
                && labels["team"] == "a"
                && labels.contains_key("service_name"),
            "{labels:?}"
        );
        scratch.write("pushed", &series.samples[0].raw_profile);
        let samples = pprof::read(scratch.path("pushed"));
        assert!(samples.iter().all(|sample| sample.labels.keys().eq(["comm"])));
        samples.iter().map(|sample| sample.count as u64).sum::<u64>()
    };
    wait_for("its count", || (sent(&agent) >= samples(&next.2)).then_some(()));
    assert_eq!(agent.status()["pushes"][0]["samples_dropped"], samples(&refused.2));
}

#[test]
fn waits_reach_a_collector_and_pyroscope_only_if_they_are_asked_for() {
    let Some(otelcol) = optional_tool("bin/otelcol") else { return };
    let (scratch, address) = (Scratch::default(), system_tests::servers::free_address());
    let shipped = std::fs::read_to_string(project().join("deploy/collector.yaml")).unwrap();
    scratch.write(
        "collector.yaml",
        shipped.replace("debug", "print").replace("127.0.0.1:4317", &address.to_string()),
    );
    let mut command = scratch.command(&otelcol);
    command.args(["--feature-gates", "service.profilesSupport", "--config", "collector.yaml"]);
    let _collector = command
        .stdout(std::fs::File::create(scratch.path("received")).unwrap())
        .stderr(std::process::Stdio::null())
        .start();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [with, without] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let config = format!(
        "push:
          - {{protocol: otlp, url: 'http://{address}', interval: 1s, waits: true}}
          - {{protocol: pyroscope, url: 'http://{with}', interval: 1s, waits: true}}
          - {{protocol: pyroscope, url: 'http://{without}', interval: 1s}}"
    );
    let requests = listeners.map(|listener| stand_in(listener, &[]));
    let script = "import time\nwhile True: sum(range(5_000_000)); time.sleep(0.25)";
    let program = scratch.run("python3 -c").arg(script).start();
    let _agent = Agent::start(&scratch, &config, &format!("--pid {}", program.pid()));
    let [with, without] = requests.map(|requests| {
        let bodies = (0..2).map(|_| requests.recv_timeout(Duration::from_secs(60)).unwrap().2);
        let series =
            Vec::from_iter(bodies.flat_map(|body| PushRequest::decode(&*body).unwrap().series));
        series
            .into_iter()
            .rfind(|series| series.labels.iter().any(|label| label.value == "off_cpu"))
    });
    scratch.write("pushed", &with.unwrap().samples[0].raw_profile);
    let asleep = pprof::read(scratch.path("pushed"))
        .into_iter()
        .find(|sample| sample.names[0] == "[asleep]")
        .unwrap();
    system_tests::assert_near(
        "a sleep",
        asleep.weight as f64 / asleep.count as f64,
        0.25e9,
        0.05e9,
    );
    assert!(without.is_none());
    wait_for("a wait in the Collector", || {
        scratch.read("received").contains("[asleep]").then_some(())
    });
}
