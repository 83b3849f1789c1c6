//! Real clients against a running agent.

use system_tests::agent::Agent;
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::{pprof, wait_for};

/// A busy program with DWARF, and an agent that has sampled it for a second.
fn profiled(scratch: &Scratch) -> (Running, Agent<'_>) {
    let program = scratch.build("gcc -g -o split", "split.c").run("./split").start();
    let agent = Agent::start(scratch, "frequency: 999", &format!("--pid {}", program.pid()));
    agent.wait_for_samples(1000);
    (program, agent)
}

#[test]
fn go_tool_pprof_reads_inlined_frames_lines_and_labels() {
    let scratch = Scratch::default();
    let (program, _agent) = profiled(&scratch);
    scratch.run("profctl export -o out.pb.gz").finish().ok();
    let view = |flags| scratch.run(&format!("go tool pprof {flags} out.pb.gz")).text();
    let source = scratch.read(system_tests::scratch::workload("split.c").to_str().unwrap());
    let line = source.lines().position(|line| line.contains("void inlined")).unwrap() + 1;
    let top = view("-top -lines");
    let hottest = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
    assert!(
        top.contains("Type: cpu")
            && hottest.contains(" inlined ")
            && hottest.ends_with(&format!("split.c:{line} (inline)")),
        "{top}"
    );
    assert!(view("-tags").contains(&program.pid()));
    let notes = scratch.run("readelf -n split").text();
    assert!(
        view("-raw").contains(notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap())
    );
}

#[test]
fn grpcurl_lists_and_calls_the_service_by_reflection() {
    let scratch = Scratch::default();
    let (program, _agent) = profiled(&scratch);
    let grpcurl = |flags: &str, call: &str| {
        scratch.run(&format!("grpcurl -plaintext -unix {flags} agent.sock {call}")).finish()
    };
    assert!(grpcurl("", "list").ok().stdout.contains("profiler.v1.Profiler"));
    assert_eq!(grpcurl("", "list profiler.v1.Profiler").ok().stdout.lines().count(), 6);
    assert_eq!(grpcurl("", "grpc.health.v1.Health/Check").json()["status"], "SERVING");
    assert_eq!(grpcurl("", "profiler.v1.Profiler/GetStatus").json()["frequencyHz"], 999);
    assert_eq!(
        grpcurl("", "profiler.v1.Profiler/ListTargets").json()["targets"][0]["comm"],
        "split"
    );
    assert!(grpcurl("", "profiler.v1.Profiler/StreamSamples").ok().stdout.contains("timeUnixNs"));

    let chunk = grpcurl(
        &format!(r#"-d {{"selection":{{"pids":[{}]}}}}"#, program.pid()),
        "profiler.v1.Profiler/GetProfile",
    )
    .json();
    scratch.write("chunk", chunk["data"].as_str().unwrap());
    scratch.run("sh -c").arg("base64 -d chunk >out.pb.gz").finish().ok();
    assert!(pprof::read(scratch.path("out.pb.gz")).iter().any(|sample| sample.names[0] == "one"));
    let refused = grpcurl(r#"-d {"selection":{"focus":["("]}}"#, "profiler.v1.Profiler/GetProfile");
    assert!(refused.stderr.contains("InvalidArgument"), "{refused:?}");
}

/// A tmux server of the test's own.
struct Terminal<'a>(&'a Scratch);

impl Terminal<'_> {
    fn tmux(&self, arguments: &str) -> String {
        self.0.run(&format!("tmux -u -f /dev/null -S tmux.sock {arguments}")).finish().stdout
    }

    /// The first row of the table, once the screen holds `text`.
    fn first_row_with(&self, text: &str) -> String {
        let screen = wait_for(text, || {
            Some(self.tmux("capture-pane -p"))
                .filter(|screen| screen.contains(text) && screen.contains(" CPUs"))
        });
        screen.lines().nth(3).unwrap().into()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux("kill-server");
    }
}

#[test]
fn on_a_terminal_top_is_live_and_sorts_searches_and_shows_callers() {
    let scratch = Scratch::default();
    let (program, _agent) = profiled(&scratch);
    let terminal = Terminal(&scratch);
    terminal.tmux(&format!("new-session -d -x 120 -y 30 profctl top --pid {}", program.pid()));
    assert!(terminal.first_row_with("▼SELF%").ends_with("inlined"));
    let heading = || terminal.tmux("capture-pane -p").lines().next().map(String::from);
    let before = heading();
    wait_for("a refresh", || (heading() != before).then_some(()));
    terminal.tmux("send-keys t");
    assert!(terminal.first_row_with("▼TOTAL%").contains("100.0%"));
    terminal.tmux("send-keys / THR Enter Enter");
    assert!(terminal.first_row_with("Callers of three").ends_with(" main"));
    let screen = terminal.tmux("capture-pane -p");
    let callee =
        screen.lines().skip_while(|line| !line.contains("Callees of three")).nth(1).unwrap();
    assert!(callee.ends_with("inlined"), "{screen}");
    terminal.tmux("send-keys Enter");
    assert!(terminal.first_row_with("Callers of three ← main").contains("__libc_start"));
    terminal.tmux("send-keys Escape");
    assert!(terminal.first_row_with("Callers of three ─").ends_with(" main"));
    terminal.tmux("send-keys Escape");
    assert!(terminal.first_row_with("▼TOTAL%").ends_with("three"));
    terminal.tmux("send-keys w");
    wait_for("the waits", || {
        Some(terminal.tmux("capture-pane -p")).filter(|screen| {
            screen.contains(" SITE") && screen.lines().next().unwrap().contains("wait")
        })
    });
    terminal.tmux("send-keys q");
    wait_for("it to quit", || terminal.tmux("list-panes").is_empty().then_some(()));
}
