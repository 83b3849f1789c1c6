//! Listeners among clients that idle or give up, and as credentials and addresses change.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::Signal;
use profiler_agent::config::Config;
use profiler_model::time::UnixNanos;
use system_tests::agent::Agent;
use system_tests::certificates::{TOKEN, make_certificates};
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::{generated, pprof, wait_for};

use crate::remote::{curl, url};

fn idle_agent<'a>(wrapper: &str, scratch: &'a Scratch, config: &str) -> (Running, Agent<'a>) {
    let idle = scratch.run("sleep 600").start();
    let agent = Agent::start_under(wrapper, scratch, config, &format!("--pid {}", idle.pid()));
    (idle, agent)
}

/// Sends a request on a new connection, which stays open.
fn request(http: &str, path: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(http.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    BufReader::new(stream)
}

fn head(connection: &mut BufReader<TcpStream>) -> String {
    let lines = connection.lines().map(|line| line.expect("the agent answers"));
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
}

/// A history whose profile is far larger than the sockets' buffers.
fn large_history(scratch: &Scratch) {
    generated::write(&scratch.path("data"), Config::default().retention(), UnixNanos::now(), 40);
}

#[test]
fn the_scrape_after_one_that_was_dropped_has_its_samples_and_the_next_has_none() {
    let scratch = Scratch::default();
    large_history(&scratch);
    let used = UnixNanos::now().0;
    scratch.write(
        "data/cursors.json",
        format!(r#"{{"scrape cpu a": {{"number": 0, "used_unix_ns": {used}}}}}"#),
    );
    let (_idle, agent) = idle_agent("", &scratch, "http: 127.0.0.1:0");
    let (http, path) = (url(&agent, "http"), "/debug/pprof/profile?cursor=a");
    let stored = agent.folded("--since 5m").total();

    // The first client is gone before the agent looks, and the second leaves in mid-answer.
    agent.process.signal(Signal::SIGSTOP);
    drop(request(&http, path));
    agent.process.signal(Signal::SIGCONT);
    assert!(head(&mut request(&http, path)).contains("200 OK"));

    let scraped = [(); 2].map(|()| {
        assert_eq!(curl(&scratch, &format!("{http}{path}")), "200");
        pprof::read(scratch.path("body")).iter().map(|sample| sample.count as u64).sum::<u64>()
    });
    assert!(stored > 60_000);
    assert_eq!(scraped, [stored, 0]);
}

#[test]
fn idle_connections_give_way_and_one_that_is_being_answered_does_not() {
    let scratch = Scratch::default();
    large_history(&scratch);
    let (_idle, agent) = idle_agent("", &scratch, "http: 127.0.0.1:0");
    let http = url(&agent, "http");
    let mut download = request(&http, "/debug/pprof/profile?since=5m");
    let length: usize = head(&mut download)
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
        .unwrap();
    assert!(length > 1 << 20, "{length}");

    let mut kept_alive = Vec::from_iter((0..140).map(|_| {
        let mut connection = request(&http, "/healthz");
        assert!(head(&mut connection).starts_with("HTTP/1.1"));
        connection
    }));
    assert_eq!(curl(&scratch, &format!("{http}/metrics")), "200");
    kept_alive[0].read_to_end(&mut Vec::new()).expect("the first is closed");
    let last = kept_alive.last_mut().unwrap();
    write!(last.get_mut(), "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    assert!(head(last).contains("HTTP/1.1"));
    download.read_exact(&mut vec![0; length]).unwrap();

    let _silent =
        Vec::from_iter((0..200).map(|_| UnixStream::connect(scratch.path("agent.sock")).unwrap()));
    scratch.run("timeout 30 profctl status").finish().ok();
}

#[test]
fn a_new_token_and_certificate_take_effect_and_a_bad_file_leaves_the_old_in_use() {
    let scratch = Scratch::default();
    make_certificates(&scratch);
    scratch.shell("cp ours-server.pem cert; cp ours-server.key key");
    let config = "http: localhost:0\ntls: {cert_file: cert, key_file: key}\ntoken_file: token";
    let (_idle, agent) = idle_agent("", &scratch, config);
    let http = url(&agent, "http");
    let get = |authority: &str, token: &str| {
        curl(&scratch, &format!("--cacert {authority}.pem --oauth2-bearer {token} {http}/metrics"))
    };
    let has_problem = || agent.status()["problems"].to_string().contains("does not go with");

    scratch.shell("cp other-server.pem cert");
    wait_for("the problem", || has_problem().then_some(()));
    assert_eq!(get("ours", TOKEN), "200");
    scratch.shell("echo next >token; cp other-server.key key");
    wait_for("the new files", || (get("other", "next") == "200").then_some(()));
    assert_eq!([get("other", TOKEN), get("ours", "next")], ["401", "000"]);
    assert!(!has_problem());
}

#[test]
fn a_listener_opens_once_its_address_is_up() {
    let scratch = Scratch::default();
    let config = "http: 127.0.0.1:9099";
    // In a new network namespace, loopback has only the addresses that it is given.
    scratch.write("isolated", "ip link set lo up; ip address del 127.0.0.1/8 dev lo; ip address add 127.0.0.2/32 dev lo; exec \"$@\"");
    let (_idle, agent) = idle_agent("unshare --net sh -e isolated", &scratch, config);
    let is_pending =
        || agent.status()["problems"].to_string().contains("cannot listen on 127.0.0.1:9099");
    assert!(is_pending() && agent.status()["listeners"][0].is_null());

    let inside = format!("nsenter --target {} --net", agent.process.pid());
    scratch.run(&format!("{inside} ip address add 127.0.0.1/32 dev lo")).finish().ok();
    wait_for("the listener", || agent.status()["listeners"][0].is_string().then_some(()));
    let metrics = format!("{inside} curl -sf --noproxy * {}/metrics", url(&agent, "http"));
    assert!(scratch.run(&metrics).text().contains("profiler_sampling") && !is_pending());
}

#[test]
fn a_reload_can_give_a_listeners_port_to_another() {
    let (scratch, address) = (Scratch::default(), system_tests::servers::free_address());
    let (_idle, agent) = idle_agent("", &scratch, &format!("grpc: {address}"));
    scratch.write("agent.yaml", format!("data_dir: data\nhttp: {address}"));
    agent.process.signal(Signal::SIGHUP);
    let listeners = serde_json::json!([format!("http http://{address}")]);
    wait_for("the new listener", || (agent.status()["listeners"] == listeners).then_some(()));
    assert!(head(&mut request(&address, "/metrics")).starts_with("HTTP/1.1 200"));
}
