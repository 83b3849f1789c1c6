//! Go, Python, Node.js, Java and generated code.

use std::path::PathBuf;

use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{assert_near, optional_tool, pprof, wait_for};

const DEBIANS_PYTHON: &str = "/usr/bin/python3";

#[test]
fn stripped_go_has_the_names_and_lines_of_the_unstripped_build_also_through_cgo() {
    for flags in ["", "-ldflags=-s", "-ldflags=-s -buildmode=pie"] {
        let scratch = Scratch::default();
        let (profile, _) = scratch
            .build(&format!("go build {flags} -o app"), "cgo.go")
            .record("-o out.pprof -- ./app");
        assert_eq!(scratch.run("readelf -S app").text().contains(".symtab"), flags.is_empty());
        profile.assert_whole(
            "main.inlined",
            "runtime.goexit;runtime.main;main.main;main.spinInGo;main.inlined",
        );
        // Until the kernel has the tables, a stack copy cannot follow the switch to C's stack.
        let in_c = profile.with("runtime.asmcgocall;*");
        assert!(!flags.is_empty() || in_c.share("spin_in_c") > 0.9, "{in_c}");
        let whole = in_c.count("runtime.main;main.main;main.callC;..;runtime.asmcgocall;*");
        assert!(in_c.total() > 100 && whole > in_c.total() * 8 / 10, "{flags}:\n{in_c}");
        assert!(
            scratch
                .run("go tool pprof -top -lines out.pprof")
                .text()
                .lines()
                .any(|line| line.contains("main.inlined") && line.ends_with("cgo.go:18 (inline)"))
        );
    }
    for flags in ["-ldflags=-s", "-ldflags=-s -buildmode=pie"] {
        let scratch = Scratch::default();
        scratch
            .build(&format!("go build {flags} -o app"), "names.go")
            .record("-- ./app")
            .0
            .assert_whole("main.(*T).Run", "runtime.main;main.main;main.(*T).Run");
        assert_eq!(
            scratch.run("profctl funccount --dry-run ./app:main.main").text(),
            "main.main\n"
        );
    }
}

fn assert_python_is_profiled(python: PathBuf) {
    let scratch = Scratch::default();
    let (profile, _) = scratch.record(&format!(
        "-o out.pprof -- {} {} 1.5",
        python.display(),
        workload("work.py").display()
    ));
    profile.assert_whole("three;..;burn", "_start;..;<module>;..;main;..;three;..;burn");
    let through_c = profile.with("one;..;burn");
    assert!(
        through_c.total() > 100 && through_c.count("one;burn") == 0,
        "C lies between:\n{through_c}"
    );
    assert_near("the larger share", profile.with("burn").share("three"), 0.75, 0.05);
    assert!(
        profile.count("*run;..;höhe;*") > 20,
        "the thread without the GIL:\n{}",
        profile.without("burn")
    );
    assert!(profile.whole_share() >= 0.99, "{}", profile.with("[incomplete]"));

    let source = std::fs::read_to_string(workload("work.py")).unwrap();
    let hot = source.lines().position(|line| line.contains("the hot loop")).unwrap() + 1;
    let samples = pprof::read(scratch.path("out.pprof"));
    let count = |place: &str| -> i64 {
        samples
            .iter()
            .filter(|sample| sample.places.iter().any(|found| found.ends_with(place)))
            .map(|sample| sample.count)
            .sum()
    };
    let in_loop = count(&format!("work.py:{hot}")) + count(&format!("work.py:{}", hot + 1));
    assert!(
        in_loop as f64 > 0.9 * profile.count("burn") as f64,
        "{in_loop} of {}",
        profile.count("burn")
    );
}

#[test]
fn debians_stripped_python_has_its_frames_among_the_native_ones() {
    assert_python_is_profiled(DEBIANS_PYTHON.into());
}

#[test]
fn each_python_from_3_9_to_3_14_has_its_frames_among_the_native_ones() {
    for python in
        (9..=14).filter_map(|minor| optional_tool(&format!("python3.{minor}/bin/python3")))
    {
        println!("{}", python.display());
        assert_python_is_profiled(python);
    }
}

#[test]
fn the_hot_functions_of_a_running_python_agree_with_py_spy() {
    let Some(py_spy) = optional_tool("py-spy/bin/py-spy") else { return };
    let scratch = Scratch::default();
    let program = scratch.command(DEBIANS_PYTHON).arg(workload("work.py")).arg("600").start();
    wait_for("its second thread", || {
        (std::fs::read_dir(format!("/proc/{}/task", program.pid())).ok()?.count() == 2)
            .then_some(())
    });
    let ours = scratch.record(&format!("-d 4 -p {}", program.pid())).0.with("<module>");
    scratch
        .run(&format!(
            "{} record -f raw -r 200 -d 5 -o spy.folded -p {}",
            py_spy.display(),
            program.pid()
        ))
        .finish()
        .ok();
    let theirs = Folded::parse(&scratch.read("spy.folded")).with("<module> (*");
    for function in ["burn", "three", "one"] {
        let (ours, theirs) = (ours.share(function), theirs.share(&format!("{function} (*")));
        println!("{function}: {ours:.3}, and by py-spy {theirs:.3}");
        assert_near(function, ours, theirs, 0.05);
    }
}

fn node_app() -> Scratch {
    let scratch = Scratch::default();
    scratch
        .build("rustc -O --edition 2024 -o addon.node", "addon.rs")
        .write("app.js", std::fs::read(workload("app.js")).unwrap());
    scratch
}

fn files_in(directory: PathBuf) -> Vec<PathBuf> {
    let mut files =
        Vec::from_iter(std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

#[test]
fn one_stack_holds_the_javascript_caller_and_the_rust_function_and_nothing_is_left_behind() {
    let scratch = node_app();
    scratch.write("package.json", r#"{"scripts": {"start": "echo $$ && exec node app.js 1.5"}}"#);
    scratch.write(".npmrc", "update-notifier=false\n");
    scratch.write("out.folded", "");
    let before = files_in(scratch.path(""));
    let (profile, finished) = scratch.record("-- npm --silent start");
    profile.assert_whole("addon::crunch_in_rust", "_start;..;addon::crunch;addon::crunch_in_rust");
    // The first and the last samples can lack the names of JavaScript functions; see docs/languages.md.
    let in_rust = profile.with("addon::crunch_in_rust");
    assert!(in_rust.share("callTheAddon;..;addon::crunch") >= 0.9, "{in_rust}");
    assert_eq!(in_rust.count("crunchInJs"), 0, "{in_rust}");
    assert!(profile.count("crunchInJs") > 20, "{profile}");
    assert_eq!(files_in(scratch.path("")), before);
    assert!(!std::fs::exists(format!("/tmp/perf-{}.map", finished.stdout.trim())).unwrap());
}

fn java_app() -> Scratch {
    let scratch = Scratch::default();
    scratch.build("javac -d .", "Work.java");
    scratch
}

#[test]
fn java_that_a_script_starts_has_whole_stacks_with_its_methods() {
    let scratch = java_app();
    scratch.write("start.sh", "java Work 4\n");
    let (profile, _) = scratch.record("-- sh start.sh");
    println!("{:.4} whole", profile.whole_share());
    assert!(
        profile.count("JavaMain;..;Work.fill") > 500 && profile.whole_share() >= 0.99,
        "{profile}{}",
        profile.with("[incomplete]")
    );
}

#[test]
fn a_node_that_cannot_be_read_is_told_which_flag_it_lacks_or_is_given_it() {
    let scratch = node_app();
    let node = std::fs::read(scratch.run("sh -c").arg("command -v node").text().trim()).unwrap();
    let constant = regex::bytes::Regex::new("v8dbg_TaggedSize\0").unwrap();
    scratch.write("future/bin/node", constant.replace_all(&node, b"v8dbg_Renamed___\0"));
    scratch.write("future/include/node/node_version.h", "#define NODE_MAJOR_VERSION 99\n");
    scratch.shell("chmod +x future/bin/node");

    let program = scratch.run("future/bin/node app.js 600").start();
    let agent = Agent::start(&scratch, "", &format!("--pid {}", program.pid()));
    agent.wait_for_samples(150);
    for said in [
        scratch.run("profctl top").finish().stderr,
        scratch.record(&format!("-d 0.5 -p {}", program.pid())).1.stderr,
    ] {
        assert!(said.contains("--perf-basic-prof"), "{said}");
    }
    drop((agent, program));

    let before = files_in(scratch.path(""));
    let (profile, _) = scratch.record("-- future/bin/node app.js 1");
    assert!(profile.count("callTheAddon;..;addon::crunch") > 20, "{profile}");
    assert_eq!(files_in(scratch.path("")), before);
}

#[test]
fn a_perf_map_that_changes_names_each_sample_by_the_entry_in_force() {
    let (profile, _) = Scratch::with("jit").record("-- ./jit changes");
    // Five runs of equal length. The last is after the map was cut to nothing.
    for (name, runs) in [("first", 1.0), ("renamed", 1.0), ("added", 2.0), ("[unknown]", 1.0)] {
        assert_near(name, profile.share(&format!("main;run;{name}")), runs / 5.0, 0.03);
    }
    assert_eq!(profile.count("half a li"), 0);
}

#[test]
fn a_jitdump_file_names_generated_code() {
    let profile = Scratch::with("jit").record("-- ./jit dump").0.with("from_dump");
    // Generated code is walked by its frame pointer, which its first and last instructions lack.
    assert!(
        profile.total() > 300 && profile.share("_start;..;main;run;from_dump") > 0.98,
        "{profile}"
    );
}

#[test]
fn only_a_regular_perf_map_inside_the_containers_own_root_is_read() {
    let scratch = Scratch::default();
    let decoy = "0 7fffffffffff decoy\n";
    scratch.write("root/decoy", decoy);
    scratch.write("decoy", decoy);
    // The build itself may be below /tmp, which is about to be covered.
    std::fs::copy(system_tests::built("profctl"), scratch.path("profctl")).unwrap();
    scratch.build("gcc -static -o root/jit", "jit.c");
    for (prepare, case, name) in [
        ("true", "map", "first"),
        ("ln -s /decoy root/tmp/perf-1.map", "none", "[unknown]"),
        ("ln -s $PWD/decoy root/tmp/perf-1.map", "none", "[unknown]"),
        ("mkfifo root/tmp/perf-1.map", "none", "[unknown]"),
    ] {
        // The recorder's /tmp, which is private to this test, has a decoy for each pid that it could try.
        let record = format!(
            "./profctl record -o out.folded -- unshare --pid --fork chroot root /jit {case}"
        );
        let script = format!(
            "rm -rf root/tmp; mkdir root/tmp; {prepare}; touch decoy root/decoy; mount -t tmpfs none /tmp; for pid in $(seq 60); do cp decoy /tmp/perf-$pid.map; done; {record}"
        );
        scratch.run("unshare --pid --fork --mount-proc sh -ec").arg(script).finish().ok();
        let profile = Folded::parse(&scratch.read("out.folded"));
        assert!(
            profile.count(&format!("run;{name}")) > 300 && profile.count("decoy") == 0,
            "{prepare}:\n{profile}"
        );
    }
}
