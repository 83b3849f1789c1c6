//! The web page in Chromium, on data whose right answers are known. `tests/workloads/page.js` has the steps.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::Signal;
use profiler_agent::config::Config;
use profiler_agent::history::History;
use profiler_model::formats::{capture, pprof};
use profiler_model::time::UnixNanos;
use profiler_model::*;
use system_tests::agent::Agent;
use system_tests::browser::{script, serve};
use system_tests::certificates::make_certificates;
use system_tests::generated::SECOND;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::servers::free_address;

const MILLISECOND: u64 = 1_000_000;

/// Each function is on the line of `app.c` that is the length of its name.
fn sample(
    time: UnixNanos,
    (pid, name, unit): (u32, &str, &str),
    root_first: &str,
    nanos: u64,
) -> Sample {
    let frame = |function: &str| {
        let line = Line {
            function: function.into(),
            file: "/build/app.c".into(),
            line: function.len() as u32,
            start_line: 0,
        };
        Interned::alone(Frame {
            kind: FrameKind::Native,
            module: None,
            address: 0,
            into_function: 0,
            lines: [line].into(),
        })
    };
    let stack =
        Stack { frames: root_first.rsplit(';').map(frame).collect(), outcome: Outcome::Whole };
    let labels = Labels {
        pid,
        tid: pid,
        comm: name.into(),
        process: name.into(),
        unit: unit.into(),
        ..Labels::default()
    };
    Sample {
        time: Some(time),
        ..Sample::new(Interned::alone(labels), Interned::alone(stack), Weight { count: 1, nanos })
    }
}

/// One of 60 seconds. In the web server, `parse` has a tenth of the time and 2,000 callers, and from second 40 on
/// `render` takes what `cached` has had. The database starts as a shell, and two of its calls are slow.
fn second(start: UnixNanos, number: u64) -> Block {
    let (from, web) = (start.plus(number * SECOND), (100, "web", "web.service"));
    let database = (200, if number < 2 { "sh" } else { "db" }, "db.service");
    let mut samples = Vec::from_iter((0..500).map(|index| {
        let (owner, stack) = match index {
            0..40 => (web, format!("main;route{number}_{index};parse")),
            40..100 => (web, "main;parse_header".into()),
            100..300 => (web, "main;<img src=x>".into()),
            300..400 => {
                (web, if number < 40 { "main;serve;cached" } else { "main;serve;render" }.into())
            }
            _ => (database, "main;query".into()),
        };
        sample(from.plus(index * 2 * MILLISECOND), owner, &stack, 2 * MILLISECOND)
    }));
    for (function, end, length) in
        [("fetch", 500, 300), ("store", 740, 80)].into_iter().filter(|_| number == 45)
    {
        let call = Call { function: function.into(), cpu: 0, on_cpu_ns: Some(0) };
        let slow = sample(
            from.plus(end * MILLISECOND),
            database,
            &format!("main;{function}"),
            length * MILLISECOND,
        );
        samples.push(Sample { kind: Kind::Call, call: Some(call.into()), ..slow });
    }
    Block { samples, coverage: Coverage::of(from..from.plus(SECOND), 2 * MILLISECOND) }
}

#[test]
fn the_page_of_an_agent_behind_tls_shows_what_happened_and_survives_its_restart() {
    let scratch = Scratch::default();
    let start = UnixNanos((UnixNanos::now().0 / SECOND as i64 - 70) * SECOND as i64);
    let (history, mut writer) =
        History::open(&scratch.path("data"), Config::default().retention()).unwrap();
    // The agent was down from second 20 to second 30.
    for number in (0..20).chain(30..60) {
        history.add(second(start, number));
        writer.catch_up();
    }
    history.close();
    writer.run();
    drop(history);
    scratch.write("source/app.c", "\n\n\n\n<b>the line of parse</b>\r\n");

    make_certificates(&scratch);
    let (idle, port) =
        (scratch.run("sleep 600").start(), free_address().rsplit(':').next().unwrap().to_string());
    let config = format!(
        "grpc: 127.0.0.1:{port}\ntls: {{cert_file: ours-server.pem, key_file: ours-server.key}}\ntoken_file: token"
    );
    let start_agent = || Agent::start(&scratch, &config, &format!("--pid {}", idle.pid()));
    let mut agent = start_agent();
    let (_server, url) = serve(
        &scratch,
        &format!(
            "--agent https://127.0.0.1:{port} --ca-cert ours.pem --token-file token --source-dir source"
        ),
    );

    let mut browser = script(&scratch, "page.js");
    browser.args(["agent", &url, &(start.0 / MILLISECOND as i64).to_string()]);
    let mut browser = browser.stdin(Stdio::piped()).stdout(Stdio::piped()).start();
    for wish in BufReader::new(browser.0.stdout.take().unwrap()).lines() {
        match &*wish.unwrap() {
            "pause" => agent.process.signal(Signal::SIGSTOP),
            "resume" => agent.process.signal(Signal::SIGCONT),
            _ => {
                agent.stop();
                agent = start_agent();
            }
        }
        writeln!(browser.0.stdin.as_ref().unwrap()).unwrap();
    }
    browser.wait().ok();
    let saved = scratch.run("profctl slow -i saved.profcap --format json").finish().events();
    assert_eq!(Vec::from_iter(saved.iter().map(|call| &call["function"])), ["fetch", "store"]);
}

#[test]
fn the_page_of_a_file_shows_what_that_kind_of_file_can_tell() {
    let (scratch, now) = (Scratch::default(), UnixNanos::now());
    scratch.write("a.folded", "web[1];main;serve 30\ndb;main;query 69\ncron;tick 1\n");
    scratch.write(
        "perf.txt",
        ["1234.500000", "1236.500000"]
            .map(|time| format!("app 7 {time}: 1000000 cpu-clock:\n\t1 work (/app)\n\n"))
            .concat(),
    );
    let block = |sample| Block {
        samples: vec![sample],
        coverage: Coverage::of(now.minus(SECOND)..now.plus(1), 0),
    };
    let create = |name| std::fs::File::create(scratch.path(name)).unwrap();
    let wait =
        Sample { kind: Kind::OffCpu, ..sample(now, (1, "app", ""), "main;nap;[asleep]", SECOND) };
    capture::write(&mut create("waits.profcap"), |sink| sink(block(wait))).unwrap();
    // As Go writes it: with no labels.
    pprof::write(
        &Totals::from_iter([block(sample(now, (0, "", ""), "runtime.main;main.work", SECOND))]),
        &mut create("go.pprof"),
    )
    .unwrap();

    let servers = ["a.folded", "perf.txt", "waits.profcap", "go.pprof"]
        .map(|file| serve(&scratch, &format!("-i {file}")));
    script(&scratch, "page.js").arg("files").args(servers.iter().map(|(_, url)| url)).finish().ok();
}
