//! What people are shown: names, the choice of frames, one function's lines, and titles.

use serde_json::Value;
use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::incidents::ready;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{assert_near, pprof};

fn rows(scratch: &Scratch, flags: &str) -> Vec<Value> {
    scratch.run(&format!("profctl top --format json {flags}")).finish().json()["rows"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn a_function_with_no_symbol_is_one_row_at_the_address_that_nm_gives_it() {
    let scratch = Scratch::with("chain");
    scratch.shell("strip -o stripped chain");
    scratch.run("profctl record -d 0.5 -o a.profcap -o a.pprof -- ./stripped").finish();
    let symbols = scratch.run("nm chain").text();
    let starts = Vec::from_iter(
        symbols.lines().map(|line| format!("stripped+0x{}", line[..16].trim_start_matches('0'))),
    );
    let rows = rows(&scratch, "-i a.profcap");
    let unnamed = Vec::from_iter(
        rows.iter()
            .filter_map(|row| row["name"].as_str().filter(|name| name.starts_with("stripped+"))),
    );
    assert!(
        unnamed.len() > 2 && unnamed.iter().all(|name| starts.iter().any(|start| start == name)),
        "{unnamed:?}"
    );
    // Other tools can still look up the exact address.
    let raw = scratch.run("go tool pprof -symbolize=none -raw a.pprof").text();
    assert!(
        raw.lines().filter(|line| line.contains(&format!(" {} ", unnamed[0]))).count() > 1,
        "{raw}"
    );
}

#[test]
fn views_for_people_leave_out_the_interpreter_and_list_shows_the_hot_line() {
    let scratch = Scratch::default();
    scratch.write("app/chain.py", std::fs::read(workload("chain.py")).unwrap());
    let program = ready(&scratch, "/usr/bin/python3 app/chain.py --token=secret");
    let agent = Agent::start(&scratch, "process_titles: true", &format!("--pid {}", program.pid()));
    agent.wait_for_samples(150);
    scratch.run("profctl export -o a.profcap").finish().ok();
    for input in ["", "-i a.profcap"] {
        let run = |command: &str| scratch.run(&format!("profctl {command} {input}")).text();
        let table = run("top");
        assert!(
            table.lines().nth(3).unwrap().ends_with(" leaf (chain)") && !table.contains("Py"),
            "{table}"
        );
        assert!(
            run("top --frames all --sort total").contains("Py_RunMain")
                && run("top --format json").contains("Py_RunMain")
        );
        let source = Folded::parse(&run("export --format folded -o - --frames source"));
        assert!(source.share("python3;<module>;outer;middle;leaf") > 0.95, "{source}");
        assert!(
            run("top --by process")
                .contains(&format!("python3 app/chain.py --token=secret ({})", program.pid()))
        );

        let listed = run("list leaf");
        let hot = listed
            .lines()
            .find(|line| line.ends_with("the hot loop"))
            .unwrap_or_else(|| panic!("{listed}"));
        assert!(hot.contains("s ") && listed.contains("  middle (chain)"), "{listed}");
        let listed: Value = serde_json::from_str(&run("list middle --format json")).unwrap();
        let lines = listed["files"][0]["lines"].as_array().unwrap();
        let call = lines
            .iter()
            .find(|line| line["source"].as_str().unwrap().ends_with("the call of leaf"))
            .unwrap();
        assert_near(
            "the call's share",
            call["total_ns"].as_f64().unwrap() / listed["total_ns"].as_f64().unwrap(),
            1.0,
            0.03,
        );
        for command in ["list midle", "top --focus midle"] {
            let said = scratch.run(&format!("profctl {command} {input}")).finish().stderr;
            assert!(said.ends_with("; did you mean middle?\n"), "{said}");
        }
    }
    scratch.run("profctl export -o a.pprof").finish().ok();
    assert!(!pprof::read(scratch.path("a.pprof")).is_empty());
    scratch.shell("! gzip -dc <a.pprof | grep -q secret");

    agent.stop();
    scratch.shell("rm -r data app/chain.py; mkfifo app/chain.py");
    let agent = Agent::start(&scratch, "", &format!("--pid {}", program.pid()));
    agent.wait_for_samples(20);
    assert!(!scratch.run("profctl top --by process").text().contains("secret"));
    assert!(scratch.run("profctl list leaf").text().contains("the source cannot be read"));
}

#[test]
fn a_flame_graph_starts_at_the_process_and_a_diff_tells_change_from_noise() {
    let scratch = Scratch::default();
    let stacks = |counts: [u32; 2]| {
        let sample = |(index, name)| {
            format!(
                "worker 7/8 1.{index:06}: 1000000 cpu-clock:\n\t2 {name} (/a)\n\t1 main (/a)\n\n"
            )
        };
        let names = ["work.part.0", "idle"]
            .into_iter()
            .zip(counts)
            .flat_map(|(name, count)| (0..count).map(move |_| name));
        String::from_iter(names.enumerate().map(sample))
    };
    scratch.write("before", stacks([100, 100]));
    scratch.write("after", stacks([300, 110]));
    let table = scratch.run("profctl diff before after --normalize none -o diff.svg").text();
    let rows = Vec::from_iter(table.lines().skip(6).map(|line| {
        Vec::from_iter(line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()))
    }));
    assert!(table.contains("Change: +210 ms (+105.0%) in all\n"), "{table}");
    assert_eq!(rows[0][2..], ["+200 ms", "+200 ms", "x3.00", "work"]);
    assert_eq!(rows[1][3..], ["+210 ms", "main"]);
    assert_eq!(rows[2][2..], ["~+10.0 ms", "~+10.0 ms", "x1.10", "idle"]);
    let svg = scratch.read("diff.svg");
    let is_red = |name| {
        svg.split_once(&format!("<title>{name} ("))
            .unwrap()
            .1
            .split_once("fill=\"rgb(")
            .unwrap()
            .1
            .starts_with("255")
    };
    assert_eq!(["main", "work", "idle"].map(is_red), [true, true, false]);

    scratch.write("named.py", "import threading\ndef work():\n open('/proc/thread-self/comm', 'w').write('helper'); sum(range(10**7))\nthreading.Thread(target=work).start()");
    scratch.run("profctl record -o a.profcap -- /usr/bin/python3 named.py").finish().ok();
    let has_thread = |flag| {
        scratch
            .run(&format!("profctl export -i a.profcap --format svg -o - {flag}"))
            .text()
            .contains("<title>helper (")
    };
    assert_eq!(["", "--threads"].map(has_thread), [false, true]);
}
