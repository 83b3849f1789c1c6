//! Whatever is stuck, the agent goes on for everyone else, says what is wrong, and stops when told to.

use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::guest::Guest;
use system_tests::held::release;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::servers::free_address;
use system_tests::wait_for;

/// The victim runs from the mount since before the agent starts, with all of its pages in memory.
const START: &str = "
insmod /modules/fuse.ko; mkdir /mnt
one-file-mount /mnt /usr/bin/split >/dev/null 2>&1 & echo $! >server
until [ -f /mnt/victim ]; do sleep 0.1; done
/mnt/victim >/dev/null 2>&1 & echo $! >victim
sleep 2; kill -STOP $(cat server)
profiler-agent >agent.log 2>&1 & echo $! >agent
until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.2; done";
const WAIT_FOR: &str =
    "wait_for() { for turn in $(seq 120); do \"$@\" && return; sleep 0.5; done; return 1; }
shows() { profctl export --since 5s --pid $1 --focus $2 --format folded -o - 2>/dev/null; }
";
const BYSTANDER: &str = "
stacks sort 600 >/dev/null 2>&1 &
wait_for shows $! compare >/dev/null; sleep 5; shows $! spin; kill $!";
/// The agent's exit status is lost, since it was started by an earlier step.
const STOP: &str = "
has_ended() { ! [ -e /proc/$(cat agent)/task/$(cat agent)/fd/0 ] && [ $(ls /proc/$(cat agent)/task | wc -l) -le 1 ]; }
kill -STOP $(cat server); kill $(cat agent); wait_for has_ended 2>/dev/null; cat agent.log";

#[test]
fn in_a_guest_a_stopped_fuse_server_costs_only_the_names_of_its_own_files() {
    let scratch = Scratch::with("split");
    scratch.build("gcc -o stacks", "stacks.c").build("gcc -o one-file-mount", "one-file-mount.c");
    let mut guest = Guest::new(&scratch, "6.1");
    guest.program("split").program("stacks").program("one-file-mount").module("fuse");
    let results = guest
        .step("start", START)
        .step("bystander", &format!("{WAIT_FOR}{BYSTANDER}"))
        .step("victim", &format!("{WAIT_FOR}shows $(cat victim) victim"))
        .step("status", "profctl status")
        .step("back", &format!("{WAIT_FOR}kill -CONT $(cat server); wait_for shows $(cat victim) ^main >/dev/null; profctl status"))
        .step("stop", &format!("{WAIT_FOR}{STOP}"))
        .run();
    Folded::parse(&results["bystander"].ok().stdout)
        .assert_whole("spin", "main;sort;..;compare;spin");
    let victim = Folded::parse(&results["victim"].ok().stdout);
    assert!(victim.count("victim+*") > 0 && victim.count("three") == 0, "{victim}");
    let problem = "the file system of /mnt/victim does not answer";
    assert!(
        results["status"].ok().stdout.lines().next().unwrap().contains(problem),
        "{:?}",
        results["status"]
    );
    assert!(!results["back"].ok().stdout.contains("Problem"), "{:?}", results["back"]);
    let log = results["stop"].ok().stdout;
    assert!(log.contains(problem) && log.contains("stopped"), "{log}");
}

#[test]
fn a_stalled_stage_shows_with_what_it_waits_for_and_does_not_hold_up_a_stop() {
    let (scratch, address) = (Scratch::with("split"), free_address());
    let program = scratch.run("./split").start();
    // It takes the connection, and never answers.
    let debuginfod = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!(
        "env DEBUGINFOD_URLS=http://{} DEBUGINFOD_CACHE_PATH=cache",
        debuginfod.local_addr().unwrap()
    );
    let agent = Agent::start_under(
        &server,
        &scratch,
        &format!("http: {address}"),
        &format!("--pid {}", program.pid()),
    );
    let problem = agent.wait_for_problem("the name stage has made no progress");
    assert!(problem.contains("debuginfod") && agent.problems().len() == 1, "{problem}");
    let metrics = scratch.run(&format!("curl -sS http://{address}/metrics")).text();
    let stalled = metrics
        .lines()
        .filter(|line| line.starts_with("profiler_stage_stalled_seconds") && !line.ends_with(" 0"));
    assert!(
        matches!(Vec::from_iter(stalled)[..], [line] if line.contains("stage=\"name\"") && line.contains("debuginfod")),
        "{metrics}"
    );
    wait_for("the log", || {
        scratch.read("agent.log").contains("the name stage has made no progress").then_some(())
    });

    // The download alone would hold it up for over 20 s more.
    let (asked, log) = (Instant::now(), agent.stop());
    assert!(asked.elapsed() < Duration::from_secs(10), "{log}");
    let count = |key| {
        log.rsplit_once(key).unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    assert!(
        count("lost=") > 300 && count("taken=") == count("reported=") + count("lost="),
        "{log}"
    );
}

#[test]
fn a_log_that_nobody_reads_holds_up_nothing() {
    let scratch = Scratch::with("split");
    let program = scratch.run("./split").start();
    // Each key gets a warning, and together they fill the pipe several times over.
    scratch.write(
        "agent.yaml",
        String::from_iter((0..4000).map(|number| format!("unknown{number}: 1\n"))),
    );
    let line = format!(
        "profiler-agent --config agent.yaml --socket agent.sock --data-dir data --pid {}",
        program.pid()
    );
    let mut agent = scratch.run(&line).stderr(Stdio::piped()).start();
    wait_for("samples", || {
        scratch.run("profctl top --once").finish().stdout.contains("three").then_some(())
    });
    assert!(scratch.run("profctl status").text().contains("lines are missing from the log"));
    agent.signal(Signal::SIGTERM);
    assert!(wait_for("the exit", || agent.0.try_wait().unwrap()).success());
}

#[test]
fn a_file_whose_parser_keeps_dying_is_named_in_the_status_and_gets_its_table_in_the_end() {
    let scratch = Scratch::default();
    // Its table takes long enough to compile for the parser to be killed meanwhile.
    let program = "read line; exec node -e 'function hot() { for (;;) JSON.parse(JSON.stringify([Math.random()])) } hot()'";
    let mut shell = scratch.run("sh -c").arg(program).start();
    let agent = Agent::start(&scratch, "", &format!("--pid {}", shell.pid()));
    let pid = agent.process.pid();
    let kill_parsers = format!(
        "while :; do for child in $(cat /proc/{pid}/task/*/children); do
            if read name </proc/$child/comm && [ $name = profiler-unwind ]; then kill -KILL $child; fi
        done 2>/dev/null; done"
    );
    let killer = scratch.run("sh -c").arg(kill_parsers).start();
    release(&mut shell);
    agent.wait_for_problem("node has no unwind table, because its parser died");
    drop(killer);
    wait_for("whole stacks", || {
        let lately = agent.wait_for_samples(100);
        let is_well = !lately["problems"].to_string().contains("node has no");
        (is_well && agent.folded("--since 2s").share("_start;..;node::Start*") > 0.95).then_some(())
    });
}
