//! What the agent keeps on disk, through crashes, full disks and later versions.

use nix::sys::signal::Signal;
use system_tests::agent::Agent;
use system_tests::process::Run;
use system_tests::query::top;
use system_tests::scratch::Scratch;
use system_tests::{project, wait_for};

fn problems(agent: &Agent) -> String {
    agent.status()["history"]["problems"].to_string()
}

#[test]
fn after_a_kill_and_with_its_binary_gone_an_old_range_has_the_same_named_stacks() {
    let scratch = Scratch::with("split");
    let (program, idle) = (scratch.run("./split").start(), scratch.run("sleep 600").start());
    let (pid, flags) = (program.pid(), format!("--pid {}", idle.pid()));
    let agent = Agent::start(&scratch, "", &format!("--pid {pid}"));
    wait_for("11 seconds", || {
        let top = scratch.run("profctl top --format json").finish();
        (top.status == Some(0) && top.json()["covered_ns"].as_u64() > Some(11_000_000_000))
            .then_some(())
    });
    let lately = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(7);
    scratch.run("profctl export -o before.profcap").finish().ok();
    drop((agent, program));
    std::fs::remove_file(scratch.path("split")).unwrap();

    let agent = Agent::start(&scratch, "", &flags);
    // If an hour ended during the run, there are older totals already.
    let tiers = wait_for("its totals", || {
        let tiers = agent.status()["history"]["tiers"].take();
        let until: jiff::Timestamp = tiers["hours"]["until"].as_str()?.parse().unwrap();
        (until > lately).then_some(tiers)
    });
    let kept = format!("--since 5m --until {}", tiers["hours"]["until"].as_str().unwrap());
    let [before, after] = ["-i before.profcap", &kept]
        .map(|flags| top(&scratch, flags)["covered_ns"].as_u64().unwrap());
    assert!(after + 7_000_000_000 > before, "{after} of {before}");
    // The last block may have been written after the export.
    let until = if after > before {
        &top(&scratch, "-i before.profcap")["until"]
    } else {
        &tiers["hours"]["until"]
    };
    let kept = format!("--since 5m --until {}", until.as_str().unwrap());
    let expected = agent.folded(&format!("-i before.profcap {kept}"));
    expected.assert_whole("three", "_start;..;main;three");
    for chosen in [&*format!("--pid {pid}"), "--comm split"] {
        assert_eq!(agent.folded(&format!("{kept} {chosen}")).0, expected.0);
    }
    assert!(top(&scratch, "--since 1h")["resolution_ns"] == 3_600_000_000_000u64);
    assert!(
        scratch.run("profctl top --since 1h").finish().stderr.contains("there is data for only")
    );
}

#[test]
fn on_a_full_disk_the_agent_samples_serves_says_so_and_catches_up() {
    let scratch = Scratch::with("split");
    let program = scratch.run("./split").start();
    // The small disk is in a mount namespace of its own, and is reached through that process.
    let script = "mkdir disk; mount -t tmpfs -o size=1m none disk; head -c 2m /dev/zero >disk/filler; exec sleep 600";
    let holder = scratch
        .run("unshare --mount sh -c")
        .arg(script)
        .stderr(std::process::Stdio::null())
        .start();
    wait_for("the disk", || {
        (scratch.read(&format!("/proc/{}/comm", holder.pid())) == "sleep\n").then_some(())
    });
    let inside = format!("nsenter --target {} --mount --wd", holder.pid());
    let agent = Agent::start_under(
        &inside,
        &scratch,
        "data_dir: disk/data",
        &format!("--pid {}", program.pid()),
    );
    wait_for("it to say so", || problems(&agent).contains("free some space").then_some(()));
    agent.wait_for_samples(50);
    let first = top(&scratch, "");
    assert!(scratch.run("profctl status").text().contains("cannot write to disk/data"));

    scratch.run(&format!("{inside} rm disk/filler")).finish().ok();
    wait_for("it to write again", || (problems(&agent) == "[]").then_some(()));
    assert!(agent.stop().contains("is being written again"));
    let agent = Agent::start_under(
        &inside,
        &scratch,
        "data_dir: disk/data",
        &format!("--pid {}", program.pid()),
    );
    let range = format!(
        "--since {} --until {}",
        first["from"].as_str().unwrap(),
        first["until"].as_str().unwrap()
    );
    assert_eq!(top(&scratch, &range)["covered_ns"], first["covered_ns"]);
    assert_eq!(agent.status()["history"]["samples_not_stored"], 0);
}

#[test]
fn a_history_of_version_1_still_opens_whole() {
    let (scratch, fixtures) = (Scratch::default(), project().join("tests/fixtures"));
    scratch.command("cp").arg("-r").arg(fixtures.join("history-v1")).arg("data").finish().ok();
    let idle = scratch.run("sleep 600").start();
    let config =
        "history: {max_age: 36500d}\nslow_calls: [{functions: 'libc:getaddrinfo', threshold: 1s}]";
    let agent = Agent::start(&scratch, config, &format!("--pid {}", idle.pid()));
    let end = agent.status()["history"]["tiers"]["hours"]["until"].take();
    let commands = [
        "export --format folded -o -",
        "export --kind off-cpu --format folded -o -",
        "slow --format json",
    ];
    let read = |ranges: &str| -> String {
        let run = |command| scratch.run(&format!("profctl {command} {ranges}")).text();
        commands.map(run).concat()
    };
    let expected = std::fs::read_to_string(fixtures.join("history-v1.expected")).unwrap();
    let (last_minute, all) = (format!("--until {}", end.as_str().unwrap()), "--since 2020-01-01");
    assert_eq!(read(&last_minute), expected, "from the samples");
    assert_eq!(read(&format!("{all} {last_minute}")), expected, "from the hours");
    agent.stop();
    scratch.shell("rm data/samples-*");
    let _agent = Agent::start(&scratch, config, &format!("--pid {}", idle.pid()));
    assert_eq!(read(&last_minute), expected, "from the minutes");
}

#[test]
fn a_second_agent_may_not_share_the_directory_and_a_future_time_is_named() {
    let scratch = Scratch::default();
    let idle = scratch.run("sleep 600").start();
    let _agent = Agent::start(&scratch, "", &format!("--pid {}", idle.pid()));
    let second =
        format!("profiler-agent --config agent.yaml --socket other.sock --pid {}", idle.pid());
    scratch.run(&second).finish().assert_refused(1, "another agent keeps its history");
    scratch.run("profctl top --since 2200-01-01").finish().assert_refused(2, "in the future");
}

#[test]
fn a_profile_above_4_mib_comes_in_chunks_and_a_client_that_stops_reading_stops_nothing() {
    let scratch = Scratch::with("split");
    let program = scratch.run("./split").start();
    system_tests::generated::write_minutes(&scratch.path("data"), 6);
    let agent = Agent::start(&scratch, "", &format!("--pid {}", program.pid()));
    let request = format!(
        r#"{{"selection":{{"since_unix_ns":{}}}}}"#,
        profiler_model::time::UnixNanos::now().minus(600_000_000_000).0
    );
    let grpcurl = |call: &str| {
        scratch.run(&format!(
            "grpcurl -plaintext -unix -d {request} agent.sock profiler.v1.Profiler/{call}"
        ))
    };
    // It takes no message above 4 MiB.
    grpcurl("GetProfile")
        .stdout(std::fs::File::create(scratch.path("chunks")).unwrap())
        .finish()
        .ok();
    scratch.shell(r#"sed -n 's/.*"data": "\(.*\)"/\1/p' chunks | base64 -d >out.pb.gz"#);
    assert!(scratch.path("out.pb.gz").metadata().unwrap().len() > 4 << 20);
    assert!(system_tests::pprof::read(scratch.path("out.pb.gz")).len() > 100_000);

    let mut stalled = Vec::from_iter(
        (0..3).map(|_| grpcurl("StreamSamples").stdout(std::process::Stdio::piped()).start()),
    );
    for client in &mut stalled {
        std::io::Read::read_exact(client.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        client.signal(Signal::SIGSTOP);
    }
    assert!(agent.wait_for_samples(100)["samples_lost"].as_object().unwrap().is_empty());
    assert!(agent.folded("--since 10s --comm split").count("three") > 0);
}
