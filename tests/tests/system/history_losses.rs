//! A disk that fills or hangs, and files that go. The agent goes on, and says what it has lost.

use std::path::PathBuf;
use std::process::Stdio;

use nix::sys::signal::Signal;
use profiler_agent::budget::Budget;
use profiler_agent::config::Config;
use profiler_agent::history::{History, Retention};
use profiler_model::time::UnixNanos;
use profiler_model::*;
use regex::Regex;
use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::generated::{Random, SECOND};
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::wait_for;

const CPU_ONLY: &str = "off_cpu: {enabled: false}\n";

fn problems(agent: &Agent) -> String {
    agent.status()["history"]["problems"].to_string()
}

fn light_load(scratch: &Scratch) -> (Running, String) {
    let program = scratch.build("gcc -o bursts", "bursts.c").run("./bursts").start();
    let flags = format!("--pid {}", program.pid());
    (program, flags)
}

fn wait_for_a_block(agent: &Agent) {
    wait_for("a block on disk", || {
        (agent.status()["history"]["tiers"]["samples"]["bytes"].as_u64() > Some(0)).then_some(())
    });
}

/// The writer starts a new file on the hour, and some tests need it to stay with one.
fn keep_clear_of_the_hour() {
    wait_for("the next hour", || (jiff::Timestamp::now().as_second() % 3600 < 3560).then_some(()));
}

fn file_of_samples(scratch: &Scratch) -> PathBuf {
    scratch.path(scratch.run("sh -c").arg("ls data/samples-*.db").text().trim())
}

/// Mounts 2 MiB on `disk`, in a mount namespace. Returns its holder, and the command that enters it.
fn small_disk(scratch: &Scratch) -> (Running, String) {
    let script = "mkdir disk; mount -t tmpfs -o size=2m none disk; exec sleep 600";
    let holder = scratch.run("unshare --mount sh -ec").arg(script).start();
    wait_for("the disk", || {
        (scratch.read(&format!("/proc/{}/comm", holder.pid())) == "sleep\n").then_some(())
    });
    let inside = format!("nsenter --target {} --mount --wd", holder.pid());
    (holder, inside)
}

#[test]
fn what_a_full_disk_did_not_take_by_the_end_is_counted_and_the_rest_is_there() {
    let scratch = Scratch::default();
    let ((program, flags), (_holder, inside)) = (light_load(&scratch), small_disk(&scratch));
    let config = format!("{CPU_ONLY}data_dir: disk/data");
    let agent = Agent::start_under(&inside, &scratch, &config, &flags);
    agent.wait_for_samples(5);
    wait_for_a_block(&agent);
    // Closing a file frees its log, so the disk has to be filled again and again.
    let script = "while :; do cat /dev/zero >>disk/filler; sleep 0.2; done";
    let filler = scratch.run(&format!("{inside} sh -c")).arg(script).stderr(Stdio::null()).start();
    wait_for("it to say so", || problems(&agent).contains("free some space").then_some(()));
    agent.wait_for_samples(10);
    let log = agent.stop();
    let number = |pattern: &str| -> u64 {
        let found = Regex::new(pattern).unwrap().captures(&log);
        found.unwrap_or_else(|| panic!("no {pattern} in {log}"))[1].parse().unwrap()
    };
    let lost = number(r"only in memory is lost: cannot write.* samples=(\d+)");

    drop((filler, program));
    scratch.run(&format!("{inside} rm disk/filler")).finish().ok();
    let idle = scratch.run("sleep 600").start();
    let agent = Agent::start_under(&inside, &scratch, &config, &format!("--pid {}", idle.pid()));
    let stored =
        scratch.run("profctl export --format folded -o - --since 5m --comm bursts").finish();
    let stored = Folded::parse(&stored.stdout).total();
    assert!(lost >= 10, "{log}");
    assert_eq!(stored + lost, number(r"stopped.* taken=(\d+)"), "{log}");
    assert!(!agent.stop().contains("is lost"));
}

#[test]
fn the_disk_is_no_longer_called_full_once_a_block_has_been_written() {
    let scratch = Scratch::default();
    let ((_program, flags), (_holder, inside)) = (light_load(&scratch), small_disk(&scratch));
    let config = format!("{CPU_ONLY}data_dir: disk/data");
    let agent = Agent::start_under(&inside, &scratch, &config, &flags);
    agent.wait_for_samples(1);
    agent.stop();
    // The next run finds a file to roll up, and no room for its totals.
    scratch.run(&format!("{inside} dd if=/dev/zero of=disk/filler")).finish();
    let agent = Agent::start_under(&inside, &scratch, &config, &flags);
    wait_for("it to say so", || problems(&agent).contains("free some space").then_some(()));
    let bytes = || agent.status()["history"]["tiers"]["samples"]["bytes"].as_u64().unwrap();
    // Each change is a block, but those that waited in memory come all at once.
    scratch.run(&format!("{inside} rm disk/filler")).finish().ok();
    let (mut last, mut changes) = (bytes(), 0);
    wait_for("the problem to end", || {
        let now = bytes();
        changes += u32::from(std::mem::replace(&mut last, now) != now);
        assert!(changes < 6, "{}", problems(&agent));
        (problems(&agent) == "[]").then_some(())
    });
    assert!(agent.status()["history"]["tiers"]["hours"]["until"].is_string());
}

#[test]
fn a_removed_directory_is_reported_with_its_times_and_is_made_and_locked_again() {
    let scratch = Scratch::default();
    let (_program, flags) = light_load(&scratch);
    let agent = Agent::start(&scratch, CPU_ONLY, &flags);
    wait_for_a_block(&agent);
    let history = agent.status()["history"].take();
    assert_eq!(history["problems"].to_string(), "[]");
    scratch.shell("mv data gone; rm -r gone");
    let said = wait_for("it to say so", || Some(problems(&agent)).filter(|said| said != "[]"));
    let from: jiff::Timestamp =
        history["tiers"]["samples"]["from"].as_str().unwrap().parse().unwrap();
    let since = format!("removed from data, so samples between {}", from.strftime("%FT%T"));
    assert!(said.contains(&since), "{said}");

    wait_for_a_block(&agent);
    let second =
        format!("timeout 20 profiler-agent --config agent.yaml --socket other.sock {flags}");
    scratch.run(&second).finish().assert_refused(1, "another agent keeps its history");
    agent.wait_for_samples(10);
    assert!(agent.folded("--since 5m").total() > 0);
    assert!(agent.stop().contains(&since));
}

#[test]
fn a_file_that_is_cut_short_is_reported_before_any_query_meets_it() {
    keep_clear_of_the_hour();
    let scratch = Scratch::default();
    let (_program, flags) = light_load(&scratch);
    let agent = Agent::start(&scratch, CPU_ONLY, &flags);
    wait_for_a_block(&agent);
    std::fs::write(file_of_samples(&scratch), "").unwrap();
    let said = wait_for("it to say so", || Some(problems(&agent)).filter(|said| said != "[]"));
    assert!(said.contains("to 0 bytes), so its samples between"), "{said}");
    agent.wait_for_samples(10);
    assert!(agent.folded("--since 5m").total() > 0);
    scratch.shell("rm data/*.damaged");
    wait_for("the problem to end", || (problems(&agent) == "[]").then_some(()));
}

#[test]
fn while_the_writer_hangs_on_the_disk_samples_are_collected_and_served() {
    keep_clear_of_the_hour();
    let scratch = Scratch::default();
    let (_program, flags) = light_load(&scratch);
    let agent = Agent::start(&scratch, CPU_ONLY, &flags);
    wait_for_a_block(&agent);
    let pid = agent.process.pid();
    let writer = format!("grep -lx history /proc/{pid}/task/*/comm | cut -d/ -f5");
    let writer = scratch.run("sh -c").arg(writer).text();
    // The writer measures the file, with those beside it, just before it enters a block in the catalog.
    let journal =
        format!("data/{}-journal", file_of_samples(&scratch).file_name().unwrap().display());
    scratch.write("trace", "");
    let hang = format!(
        "strace -qq -o trace -p {writer} -P {journal} -e trace=statx -e inject=statx:delay_enter=100s"
    );
    let mut tracer = scratch.run(&hang).start();
    wait_for("the writer to hang", || scratch.read("trace").contains("statx(").then_some(()));

    let served = || {
        let query = "timeout 20 profctl export --format folded -o - --since 5m";
        Folded::parse(&scratch.run(query).text()).total()
    };
    let before = agent.wait_for_samples(30)["samples_reported"].as_u64().unwrap();
    wait_for("new samples to be served", || (served() >= before).then_some(()));
    assert_eq!(scratch.read("trace").matches("statx(").count(), 1);
    tracer.signal(Signal::SIGKILL);
    tracer.wait();
    agent.stop();
}

/// A quarter of a second at 1,000 Hz, in which no two samples have the same 900 frames.
fn deep_piece(start: UnixNanos, frames: &[Interned<Frame>], random: &mut Random) -> Block {
    let labels = Interned::alone(Labels::default());
    let sample = |index| Sample {
        time: Some(start.plus(index * SECOND / 1000)),
        kind: Kind::Cpu,
        labels: labels.clone(),
        stack: Interned::alone(Stack {
            frames: (0..900).map(|_| frames[random.below(16) as usize].clone()).collect(),
            outcome: Outcome::Whole,
        }),
        weight: Weight { count: 1, nanos: SECOND / 1000 },
        call: None,
        stall: None,
        branches: None,
    };
    Block {
        samples: (0..250).map(sample).collect(),
        coverage: Coverage::of(start..start.plus(SECOND / 4), SECOND / 1000),
    }
}

#[test]
fn deep_stacks_that_wait_for_the_disk_stay_within_their_share_of_memory_and_the_rest_is_counted() {
    let (scratch, budget) = (Scratch::default(), Budget::SMALLEST);
    let retention = Retention { budget, ..Config::default().retention() };
    let (history, _idle_writer) = History::open(&scratch.path("data"), retention).unwrap();
    let frames = Vec::from_iter((0..16).map(|address| {
        Interned::alone(Frame {
            kind: FrameKind::Native,
            module: None,
            address,
            into_function: 0,
            lines: [].into(),
        })
    }));
    let (start, mut random) = (UnixNanos::now().minus(60 * SECOND), Random(1));
    for piece in 1..=60 {
        history.add(deep_piece(start.plus(piece * SECOND / 4), &frames, &mut random));
        let mut held = 0;
        let mut count = |block: Block| {
            held += block.samples.len();
            Ok(())
        };
        history.read(&Selection::default(), Detail::Times, &mut count).unwrap();
        assert!(held * 900 * size_of::<Interned<Frame>>() <= budget.unwritten_bytes(), "{held}");
        assert_eq!(held as u64 + history.status().not_stored, piece * 250);
    }
}
