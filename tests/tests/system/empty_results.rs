//! An empty result names its real cause.

use system_tests::agent::Agent;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

const VIEWS: [&str; 5] =
    ["top", "top --by thread", "export -o out.svg", "heatmap -o out.svg", "branches"];

fn assert_cause(scratch: &Scratch, selection: &str, cause: &str) {
    // `branches` reads only files.
    for view in VIEWS.iter().filter(|view| **view != "branches" || selection.contains("-i ")) {
        let result = scratch.run(&format!("profctl {view} {selection}")).finish();
        assert!(result.status == Some(1) && result.stderr.contains(cause), "{view}: {result:?}");
    }
}

#[test]
fn the_agent_tells_short_waits_and_a_misspelled_name_from_a_missing_process() {
    let scratch = Scratch::default();
    let program = scratch.build("gcc -o redis-server", "split.c").run("./redis-server").start();
    let pid = program.pid();
    let agent = Agent::start(&scratch, "off_cpu: {threshold: 1h}", &format!("--pid {pid}"));
    agent.wait_for_samples(20);
    drop(program);
    assert_cause(&scratch, &format!("--pid {pid} --kind off-cpu"), "no wait of 60.0 min or more");
    assert_cause(&scratch, "--pid 4194304 --kind off-cpu", "there is no process 4194304");
    assert_cause(&scratch, "--pid 4194304 --focus main", "there is no process 4194304");
    assert_cause(&scratch, &format!("--pid {pid} --focus absent"), "passes --focus");
    for name in ["redis", "Redis-Server", "redis-sever"] {
        assert_cause(&scratch, &format!("--comm {name}"), "; did you mean redis-server?");
    }
    // The first name is near to none, and the second is right.
    assert_cause(&scratch, "--comm postgres", "put it under load");
    assert_cause(&scratch, "--comm redis-server --tid 1", "put it under load");
}

#[test]
fn a_file_tells_which_kind_and_which_names_it_has() {
    let scratch = Scratch::with("split");
    let mut record = scratch.run("profctl record --off-cpu -o all.profcap -- sh -c");
    record.arg("sleep 0.1; ./split 0.1").finish().ok();
    for kind in ["cpu", "off-cpu"] {
        let export = format!("profctl export -i all.profcap --kind {kind} -o {kind}.profcap");
        scratch.run(&export).finish().ok();
    }
    assert_cause(&scratch, "-i off-cpu.profcap", "; use --kind off-cpu");
    assert_cause(&scratch, "-i cpu.profcap --kind off-cpu", "has no waits, but it has CPU samples");
    assert_cause(&scratch, "-i all.profcap --comm spilt", "did you mean split?");
    assert_cause(&scratch, "-i all.profcap --comm postgres", "no samples that were chosen");
    let slow = scratch.run("profctl slow -i all.profcap --comm spilt").finish().ok();
    assert!(slow.stderr.contains("did you mean split?"), "{slow:?}");
}
