//! perf.data as input, and branch stacks.

use serde_json::Value;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::query::{folded, perf_count, top};
use system_tests::scratch::Scratch;
use system_tests::{assert_near, outside_recordings, project};

/// Without `-N`, perf would copy each binary to the home directory.
const RECORD: &str = "perf record -q -N -F 999";

#[test]
fn outside_recordings_give_perfs_counts() {
    let Some(data) = outside_recordings("perf-data") else { return };
    let scratch = Scratch::default();
    for (name, samples, events, branches) in [
        ("branch-4.14", 13, 1, 416),
        ("callgraph_and_branch-3.4", 923, 1, 14_768),
        ("arm64-branches", 24, 1, 1445),
        ("callgraph-3.8", 1768, 1, 0),
        ("group_desc-4.14", 13, 2, 0),
        ("i686-3.4", 703, 6, 0),
        ("lost_samples-4.4", 191, 3, 0),
        ("piped.target-3.4", 1414, 1, 0),
    ] {
        scratch.write("perf.data", std::fs::read(data.join(format!("{name}.data"))).unwrap());
        let refusal = scratch.run("profctl top -i perf.data --event none").finish().stderr;
        let listed = refusal.split_once("choose among ").unwrap().1.split(", ");
        let tops = Vec::from_iter(listed.map(|event| {
            top(&scratch, &format!("-i perf.data --event {}", event.split(' ').next().unwrap()))
        }));
        assert_eq!(
            (tops.iter().map(|top| top["samples"].as_u64().unwrap()).sum::<u64>(), tops.len()),
            (samples, events),
            "{name}"
        );
        // None of their binaries is here, although files with the same paths are.
        let names = Vec::from_iter(
            tops[0]["rows"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()),
        );
        assert!(
            names.iter().all(|name| name.contains("+0x") || *name == "[unknown]")
                && names.iter().any(|name| name.contains("+0x")),
            "{name}: {names:?}"
        );
        if branches > 0 {
            assert_branches(&scratch, samples, branches);
        }
    }
}

fn assert_branches(scratch: &Scratch, samples: u64, branches: u64) {
    let edges = scratch.run("profctl branches -i perf.data --format json").finish().json();
    let sum = |key: &str| {
        edges["rows"].as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum::<u64>()
    };
    assert!(
        edges["samples"] == samples && edges["branches"] == branches && sum("count") == branches
    );
    let perfs = scratch.run("perf script -i perf.data -F brstack").text();
    assert_eq!(sum("mispredicted"), perfs.matches("/M").count() as u64);
    let listed =
        scratch.run("profctl branches -i perf.data --samples --format json").finish().events();
    assert_eq!(
        listed
            .iter()
            .map(|sample| sample["branches"].as_array().unwrap().len() as u64)
            .sum::<u64>(),
        branches
    );

    scratch.run("profctl export -i perf.data -o branches.profcap").finish().ok();
    assert_eq!(
        scratch.run("profctl branches -i branches.profcap --format json").finish().json(),
        edges
    );
    scratch
        .command("protoc")
        .arg("-I")
        .arg(project().join("proto"))
        .args(["--python_out=.", "profiler/v1/samples.proto"])
        .finish()
        .ok();
    let mut example = scratch.command("/usr/bin/python3");
    let printed = example
        .env("PYTHONPATH", ".")
        .arg(project().join("docs/branches.py"))
        .arg("branches.profcap")
        .text();
    assert!(printed.starts_with(&format!("{branches} branches")), "{printed}");
}

#[test]
fn fresh_recordings_have_perfs_counts_and_hot_functions() {
    let scratch = Scratch::with("split");
    for (flags, is_piped) in [
        ("", false),
        ("--call-graph dwarf", false),
        ("--call-graph dwarf -z", false),
        ("-g -z", true),
        ("-g -k monotonic", false),
    ] {
        let output = if is_piped {
            "-o - sh -c './split 0.4 >/dev/null' >perf.data"
        } else {
            "-o perf.data ./split 0.4"
        };
        scratch.shell(&format!("rm -f perf.data; {RECORD} -e cpu-clock {flags} {output}"));
        let ours = top(&scratch, "-i perf.data");
        assert_eq!(ours["samples"], perf_count(&scratch, "perf.data"), "{flags}");
        let report = scratch.run("perf report -i perf.data --stdio -q --no-children -g none --no-inline -F sample,sym").text();
        let theirs = report
            .lines()
            .filter(|line| !line.is_empty())
            .map(|line| Vec::from_iter(line.split_whitespace()));
        for (row, theirs) in ours["rows"].as_array().unwrap().iter().zip(theirs).take(2) {
            assert_eq!(
                [row["self_samples"].to_string(), row["name"].as_str().unwrap().into()],
                [theirs[0], theirs[2]],
                "{flags}"
            );
        }
        if flags.contains("dwarf") {
            Folded::parse(&folded(&scratch, "-i perf.data"))
                .assert_whole("three", "_start;..;main;three");
        }
        assert_eq!(
            ours["from"].as_str().unwrap().starts_with("19"),
            !flags.contains("-k"),
            "{ours}"
        );
    }
    scratch.shell("gzip perf.data");
    assert!(
        scratch.run("profctl heatmap -i perf.data.gz --since +0.1s -o -").text().contains("<rect")
    );
}

#[test]
fn a_recording_of_a_running_process_has_kernel_frames_and_keeps_its_events_apart() {
    let scratch = Scratch::with("stacks");
    let program = scratch.run("./stacks zeros 600").start();
    let events = "-e cpu-clock/period=2000000/ -e task-clock/period=5000000/";
    scratch.shell(&format!(
        "perf record -q -N {events} --call-graph dwarf -o perf.data -p {} -- sleep 1",
        program.pid()
    ));
    assert!(
        scratch
            .run("profctl top -i perf.data")
            .finish()
            .ok()
            .stderr
            .contains("choose another with --event")
    );
    let theirs = scratch.run("perf script -i perf.data -G -F event").text();
    for (event, period) in [("cpu-clock", 2_000_000), ("task-clock", 5_000_000)] {
        let ours = top(&scratch, &format!("-i perf.data --event {event}"));
        assert_eq!(ours["samples"], theirs.matches(event).count());
        assert_eq!(
            ours["rows"][0]["self_ns"],
            ours["rows"][0]["self_samples"].as_u64().unwrap() * period
        );
    }
    Folded::parse(&folded(&scratch, "-i perf.data --event cpu-clock"))
        .assert_whole("vfs_read_[k]", "stacks;_start;..;main;read_zeros;..;vfs_read_[k]");
}

#[test]
fn a_binary_of_another_build_gives_no_names_and_the_right_one_is_found_under_symfs() {
    let scratch = Scratch::with("split");
    scratch.shell(&format!("{RECORD} -e cpu-clock --buildid-mmap -o perf.data ./split 0.3; mkdir -p root$PWD; mv split root$PWD"));
    scratch.build("gcc -o split", "stacks.c");
    let finished = scratch.run("profctl top -i perf.data --format json").finish();
    assert!(
        finished.stderr.contains("another build than")
            && finished.json()["rows"][0]["name"].as_str().unwrap().starts_with("split+0x"),
        "{finished:?}"
    );
    assert_eq!(top(&scratch, "-i perf.data --symfs root")["rows"][0]["name"], "three");
}

#[test]
fn a_recording_that_is_cut_short_gives_what_is_there_and_says_so() {
    let scratch = Scratch::with("split");
    scratch.shell(&format!("{RECORD} -e cpu-clock --call-graph dwarf -o perf.data ./split 0.4"));
    let (whole, all) = (
        std::fs::read(scratch.path("perf.data")).unwrap(),
        perf_count(&scratch, "perf.data") as f64,
    );
    // The header says where the data is. What follows that grows with the BPF programs on the host.
    let [start, size] =
        [40, 48].map(|at| usize::from_ne_bytes(*whole[at..].first_chunk().unwrap()));
    let half = &whole[..start + size / 2];
    let mut killed = half.to_vec();
    // The size of the data, which perf writes last.
    killed[48..56].fill(0);
    for cut in [half, &killed] {
        scratch.write("cut", cut);
        let finished = scratch.run("profctl top -i cut --format json").finish();
        let top: Value = finished.json();
        assert!(
            finished.stderr.contains("is cut short") && top["rows"][0]["name"] == "three",
            "{finished:?}"
        );
        assert_near("the share that is left", top["samples"].as_f64().unwrap() / all, 0.5, 0.05);
    }
    for length in [60, 1000] {
        scratch.write("cut", &whole[..length]);
        scratch.run("profctl top -i cut").finish().assert_refused(1, "cut short");
    }
}

#[test]
fn branches_are_recorded_where_perf_can_and_refused_where_it_cannot() {
    let scratch = Scratch::with("split");
    let perf =
        scratch.run(&format!("{RECORD} -e cycles -j any_call,any_ret -o perf.data true")).finish();
    let ours = scratch.run("profctl record --branches -o out.profcap -- ./split 0.2").finish();
    if perf.status == Some(0) {
        assert!(
            scratch.run("profctl branches -i out.profcap").text().contains("clock_gettime"),
            "{ours:?}"
        );
    } else {
        ours.assert_refused(125, "no branch records");
    }
}
