//! `profctl record` as a wrapper around a command, and what it says about bad input.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::wait_for;

#[test]
fn one_step_gives_a_flame_graph_that_works_in_a_browser() {
    let scratch = Scratch::with("split");
    scratch.run("profctl record -- ./split 0.5").finish().ok();
    let flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --user-data-dir=chromium --virtual-time-budget=5000 --dump-dom";
    let url = format!("file://{}?s=^three", scratch.path("flamegraph.svg").display());
    let page = scratch.run(&format!("chromium {flags} {url}")).text();
    // The graph's own script writes this, once it has searched for the function.
    let matched = page
        .rsplit_once(">Matched: ")
        .and_then(|(_, rest)| rest.split('%').next()?.parse::<f64>().ok());
    assert!(matched.is_some_and(|percent| (65.0..85.0).contains(&percent)), "{matched:?}");
}

#[test]
fn the_commands_streams_and_status_pass_through() {
    let scratch = Scratch::with("split");
    scratch.write("input", "to stdout\n");
    let mut command = scratch.run("profctl record -- sh -c");
    command.arg("cat; echo to stderr >&2; ./split 0.1 >/dev/null; exit 7");
    let finished = command.stdin(std::fs::File::open(scratch.path("input")).unwrap()).finish();
    assert_eq!((finished.status, &*finished.stdout), (Some(7), "to stdout\n"));
    assert!(
        finished.stderr.starts_with("to stderr\n")
            && scratch.read("flamegraph.svg").contains("three")
    );
}

#[test]
fn only_the_command_and_its_descendants_are_sampled() {
    let scratch = Scratch::with("split");
    let _bystander = scratch.build("gcc -o chain", "chain.c").run("./chain").start();
    let (profile, _) = scratch.record("-- timeout 60 ./split 0.3");
    assert!(profile.count("three") > 100 && profile.count("chain") == 0, "{profile}");
}

#[test]
fn when_the_duration_expires_the_command_gets_sigterm() {
    let scratch = Scratch::with("split");
    assert_eq!(scratch.run("profctl record -d 500ms -- ./split").finish().status, Some(128 + 15));
    assert!(scratch.read("flamegraph.svg").contains("three"));
}

#[test]
fn ctrl_c_still_writes_the_profile() {
    let scratch = Scratch::with("split");
    let program = scratch.run("./split").start();
    let mut recorder = scratch
        .run(&format!("profctl record -o out.folded --pid {}", program.pid()))
        .stderr(Stdio::piped())
        .start();
    recorder.wait_for_message("Recording");
    let ticks = || {
        scratch
            .read(&format!("/proc/{}/stat", program.pid()))
            .split(' ')
            .nth(13)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = ticks();
    wait_for("the program to run", || (ticks() > before + 30).then_some(()));
    recorder.signal(Signal::SIGINT);
    recorder.wait().ok();
    Folded::parse(&scratch.read("out.folded")).assert_whole("three", "main;three");
}

#[test]
fn a_signal_is_passed_on_to_the_command() {
    let scratch = Scratch::with("split");
    let mut command = scratch.run("profctl record -- sh -c");
    let mut recorder = command
        .arg("./split 0.1; echo ready >&2; exec ./split")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .start();
    recorder.wait_for_message("ready");
    recorder.signal(Signal::SIGINT);
    assert_eq!(recorder.wait().status, Some(128 + 2));
    assert!(scratch.read("flamegraph.svg").contains("three"));
}

#[test]
fn under_sudo_the_command_and_the_file_are_the_callers() {
    let scratch = Scratch::with("split");
    let mut command = scratch.run("profctl record -- sh -c");
    command
        .arg("id -u; id -g; ./split 0.1 >/dev/null")
        .env("SUDO_UID", "4001")
        .env("SUDO_GID", "4002");
    assert_eq!(command.text(), "4001\n4002\n");
    assert_eq!(scratch.path("flamegraph.svg").metadata().unwrap().uid(), 4001);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_the_command_runs() {
    let scratch = Scratch::default();
    scratch.write("kept.svg", "old");
    let record = |outputs| scratch.run(&format!("profctl record {outputs} -- touch ran")).finish();
    record("-o new.svg -o kept.svg -o missing/x.svg")
        .assert_refused(125, "cannot write missing/x.svg");
    record("-o x.txt").assert_refused(2, "the format of x.txt");
    record("--format folded -o -").assert_refused(2, "owns standard output");
    assert!(
        !scratch.path("ran").exists()
            && !scratch.path("new.svg").exists()
            && scratch.read("kept.svg") == "old"
    );
}

#[test]
fn a_target_that_cannot_be_profiled_gets_a_cause_and_a_remedy() {
    let scratch = Scratch::default();
    let idle = scratch.run("sleep 600").start();
    wait_for("it to sleep", || {
        scratch.read(&format!("/proc/{}/stat", idle.pid())).contains("(sleep) S").then_some(())
    });
    let record = |arguments: &str| scratch.run(&format!("profctl record {arguments}")).finish();
    record(&format!("-d 0.2 --pid {}", idle.pid())).assert_refused(1, "used no CPU time");
    record("--pid 4194304").assert_refused(1, "there is no process 4194304");
    record("--cgroup /no/such/group").assert_refused(1, "cgroup");
    record("-- ./missing").assert_refused(127, "cannot run");
    assert!(!scratch.path("flamegraph.svg").exists());
}

#[test]
fn without_privileges_record_and_doctor_name_what_is_missing() {
    let scratch = Scratch::default();
    scratch
        .run_as(4001, 4001, "profctl record --format svg -o /dev/null -- true")
        .finish()
        .assert_refused(125, "CAP_BPF and CAP_PERFMON");
    let doctor = scratch.run_as(4001, 4001, "profctl doctor").finish();
    assert!(
        doctor.status == Some(1)
            && doctor.stdout.contains("needs CAP_BPF")
            && doctor.stdout.contains("Fix: "),
        "{doctor:?}"
    );
    assert!(scratch.run("profctl doctor").text().contains("the kernel accepts the BPF programs"));
}
