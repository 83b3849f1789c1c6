//! `profctl record --memory`, on programs that know how much they leave in use.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::Signal;
use system_tests::folded::Folded;
use system_tests::guest::{Guest, SERIES};
use system_tests::process::{Run, Running};
use system_tests::scratch::{Scratch, workload};
use system_tests::{assert_near, optional_tool, redis};

const EXACT: &str = "--memory --sample-bytes 1";
const MIB: u64 = 1 << 20;

#[track_caller]
pub fn assert_each_way(profile: &Folded, allocator: &str) {
    let expected = [
        ("keeps_malloc", 100_000),
        ("keeps_large", 50 * MIB),
        ("keeps_calloc", 210_000),
        ("keeps_aligned", 7700),
        ("keeps_realloc", 910_000),
        ("keeps_after_failure", 777),
        ("keeps_mapping", 10 * MIB),
        ("frees_*", 0),
    ];
    let found =
        expected.map(|(function, _)| (function, profile.count(&format!("main;..;{function}"))));
    assert_eq!(found, expected, "with {allocator}:\n{profile}");
    assert_eq!(profile.count("[incomplete]"), 0, "with {allocator}:\n{profile}");
    // The allocator's own mappings would be at least a mebibyte.
    assert!(profile.without("keeps_*").total() < MIB / 2, "with {allocator}:\n{profile}");
}

/// Returns once the probes are attached.
fn attach(scratch: &Scratch, arguments: &str) -> Running {
    let mut recorder =
        scratch.run(&format!("profctl record {arguments}")).stderr(Stdio::piped()).start();
    recorder.wait_for_message("Recording the allocations");
    recorder
}

fn release(program: &mut Running) {
    writeln!(program.0.stdin.as_mut().unwrap()).unwrap();
}

#[test]
fn each_allocator_gives_exact_bytes_whether_it_is_linked_statically_or_not() {
    let scratch = Scratch::default();
    let source = workload("leaks.c");
    for (compiler, libraries) in [
        ("gcc", ""),
        ("gcc", "-static"),
        ("musl-gcc", ""),
        ("musl-gcc", "-static"),
        ("gcc", "-ljemalloc"),
        ("gcc", "-l:libjemalloc_pic.a -lm"),
        ("gcc", "-ltcmalloc_minimal"),
        ("gcc", "-l:libtcmalloc_minimal.a -lstdc++ -lm"),
        ("gcc", "-lmimalloc"),
    ] {
        scratch.shell(&format!(
            "{compiler} -O2 -fno-builtin -fno-optimize-sibling-calls -o leaks {} {libraries}",
            source.display()
        ));
        let (profile, finished) = scratch.record(&format!("{EXACT} -- ./leaks each-way"));
        assert_each_way(&profile, &format!("{compiler} {libraries}"));
        assert!(
            finished.stderr.contains("will cost the target")
                && !finished.stderr.contains("not seen"),
            "{libraries}: {finished:?}"
        );
    }
}

#[test]
fn new_counts_once_and_one_that_throws_still_reaches_its_handler() {
    let scratch = Scratch::default();
    for (libraries, throws) in [
        ("", "throw"),
        ("-static", "throw"),
        ("-ljemalloc", "throw"),
        ("-ltcmalloc_minimal", "throw"),
        ("-lmimalloc", ""),
    ] {
        scratch.build(&format!("g++ -o leaks -Wl,--no-as-needed {libraries}"), "leaks.cpp");
        let (profile, _) = scratch.record(&format!("{EXACT} -- ./leaks {throws}"));
        let in_caller =
            profile.filter(|stack| stack.last().is_some_and(|leaf| leaf == "keeps_new"));
        assert_eq!(
            [in_caller.total(), profile.count("frees_new")],
            [56_400, 0],
            "{libraries}:\n{profile}"
        );
    }
}

#[test]
fn a_rust_leak_and_one_in_a_python_extension_are_blamed_on_their_own_functions() {
    let scratch = Scratch::default();
    scratch.build("rustc -O -g -o leaks", "leaks.rs");
    let (profile, finished) = scratch.record(&format!("{EXACT} -- ./leaks"));
    assert_eq!(
        ["*keeps_vectors", "*frees_strings"].map(|name| profile.count(name)),
        [409_600, 0],
        "{profile}"
    );
    let first = finished.stderr.lines().skip_while(|line| !line.starts_with("Still in use")).nth(1);
    assert!(first.is_some_and(|line| line.contains("leaks::keeps_vectors")), "{}", finished.stderr);

    let Some(python) = optional_tool("python3.12") else { return };
    scratch.build(
        &format!("gcc -shared -fPIC -o keeper.so -I{}/include/python3.12", python.display()),
        "keeper.c",
    );
    let mut program = scratch
        .command(python.join("bin/python3"))
        .arg(workload("uses_keeper.py"))
        .env("PYTHONPATH", ".")
        .start();
    let mut recorder = attach(&scratch, &format!("{EXACT} -o out.folded -p {}", program.pid()));
    release(&mut program);
    recorder.wait().ok();
    let profile = Folded::parse(&scratch.read("out.folded"));
    assert_eq!(
        ["checkout;..;keeps_in_extension", "render"].map(|path| profile.count(path)),
        [15_000_000, 0],
        "{profile}"
    );
}

#[test]
fn every_view_shows_both_kinds_and_pprof_ranks_the_sites_as_heaptrack_does() {
    let scratch = Scratch::with("leaks");
    let (folded, _) = scratch
        .record("--memory --sample-bytes 32KiB -o a.profcap -o a.pb.gz -o a.svg -- ./leaks server");
    // It has some 2,000 samples, so this is over four deviations.
    assert_near("keeps_32", folded.count("keeps_32") as f64, 64e6, 5e6);
    assert!(
        scratch.read("a.svg").contains("keeps_32")
            && !scratch.read("a.svg").contains("frees_buffers")
    );
    scratch.run("profctl export -i a.profcap -o b.pb.gz").text();
    scratch.run("profctl export -i a.profcap -o b.profcap").text();
    for file in ["a.profcap", "b.profcap", "a.pb.gz", "b.pb.gz"] {
        let first = |flags: &str| {
            let row = scratch
                .run(&format!("profctl top -i {file} --format json {flags}"))
                .finish()
                .json()["rows"][0]
                .take();
            (row["name"].as_str().unwrap().to_string(), row["self_bytes"].as_u64().unwrap())
        };
        assert_eq!(first(""), ("keeps_32".into(), folded.count("keeps_32")), "{file}");
        assert_eq!(first("--kind allocations"), ("frees_buffers".into(), 1_000_000_000), "{file}");
    }
    let listed = scratch.run("profctl list keeps_32 -i a.profcap --format json").finish().json();
    assert_eq!(listed["self_bytes"], folded.count("keeps_32"));

    scratch.record("--memory --sample-bytes 32KiB -o again.profcap -- ./leaks server");
    scratch.record(&format!("{EXACT} -o other.profcap -- ./leaks each-way"));
    let changed = |after: &str| {
        let rows = scratch
            .run(&format!("profctl diff a.profcap {after} --format json"))
            .finish()
            .json()["rows"]
            .take();
        let row =
            rows.as_array().unwrap().iter().find(|row| row["name"] == "keeps_32").unwrap().clone();
        assert_eq!(row["before_self_bytes"], folded.count("keeps_32"));
        row["self_is_significant"] == true
    };
    assert_eq!(["again.profcap", "other.profcap"].map(changed), [false, true]);

    let sites = |text: String| {
        let words = text
            .split_whitespace()
            .filter(|word| word.starts_with("keeps_") || word.starts_with("frees_"));
        Vec::from_iter(words.map(String::from).take(5))
    };
    let ours = sites(scratch.run("go tool pprof -sample_index=inuse_space -top a.pb.gz").text());
    scratch.run("heaptrack -o heap ./leaks server").text();
    let theirs = scratch.run("sh -c").arg("heaptrack_print -l 1 -p 0 -a 0 -T 0 -s 0 heap.*").text();
    assert_eq!((ours.len(), &ours), (5, &sites(theirs)));
}

#[test]
fn what_is_in_use_in_redis_matches_the_growth_that_it_reports_itself() {
    let scratch = Scratch::default();
    let server = redis::server(&scratch);
    let used = || {
        let info = scratch.run("redis-cli -s redis.sock info memory").text();
        info.lines()
            .find_map(|line| line.strip_prefix("used_memory:")?.parse::<f64>().ok())
            .unwrap()
    };
    let mut recorder = attach(
        &scratch,
        &format!("--memory --sample-bytes 64KiB -o out.folded -p {}", server.pid()),
    );
    let before = used();
    scratch
        .run("redis-benchmark -s redis.sock -q -n 60000 -r 60000 -P 16 -d 2000 -t set,get")
        .text();
    let growth = used() - before;
    recorder.signal(Signal::SIGINT);
    recorder.wait().ok();
    let profile = Folded::parse(&scratch.read("out.folded"));
    println!("{} bytes in use, and a growth of {growth}", profile.total());
    assert_near("the share in use", profile.total() as f64 / growth, 1.0, 0.15);
    assert!(profile.share("main;aeMain") > 0.95, "{profile}");
}

#[test]
fn a_process_in_a_container_is_recorded_and_another_with_the_same_library_is_not_touched() {
    let scratch = Scratch::default();
    scratch.build("musl-gcc -fno-optimize-sibling-calls -o leaks", "leaks.c");
    scratch.shell("mkdir -p root/lib; cp leaks root; cp -L /lib/ld-musl-* root/lib");
    let [mut container, other] = [(); 2].map(|()| {
        scratch.run("unshare --pid --mount --fork chroot root /leaks each-way wait").start()
    });
    let inside = |outer: &Running| {
        system_tests::wait_for("the program", || {
            Some(
                scratch
                    .run(&format!("pgrep -x leaks -P {}", outer.pid()))
                    .finish()
                    .stdout
                    .trim()
                    .to_string(),
            )
            .filter(|pid| !pid.is_empty())
        })
    };
    let pids = [&container, &other].map(inside);
    let mut recorder = attach(&scratch, &format!("{EXACT} -o out.folded -p {}", pids[0]));
    // A probe makes the kernel give the process its own copy of a page of code.
    let has_probes = |pid: &String| {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
        let mut code =
            maps.lines().skip_while(|line| !(line.contains(" r-xp ") && line.contains("ld-musl")));
        !code.find(|line| line.starts_with("Anonymous:")).unwrap().ends_with(" 0 kB")
    };
    assert_eq!(pids.each_ref().map(has_probes), [true, false]);
    release(&mut container);
    recorder.wait().ok();
    assert_each_way(&Folded::parse(&scratch.read("out.folded")), "musl in a container");
}

#[test]
fn children_are_followed_and_one_that_ended_long_ago_holds_nothing() {
    let scratch = Scratch::with("leaks");
    let (profile, finished) = scratch.record(&format!("{EXACT} -- ./leaks family"));
    assert_eq!(
        ["keeps_malloc", "keeps_calloc"].map(|name| profile.count(name)),
        [0, 210_000],
        "{profile}"
    );
    assert!(
        finished.stderr.contains("processes that ended early had 97.7 KiB"),
        "{}",
        finished.stderr
    );
}

#[test]
fn a_full_table_is_reported_and_shows_no_leak() {
    let scratch = Scratch::with("leaks");
    let finished = scratch
        .run(&format!("profctl record {EXACT} --max-blocks 150 -o out.folded -- ./leaks each-way"))
        .finish()
        .ok();
    let profile = Folded::parse(&scratch.read("out.folded"));
    assert!(
        finished.stderr.contains("(memory:table_full)") && finished.stderr.contains("--max-blocks"),
        "{}",
        finished.stderr
    );
    assert_eq!(
        ["keeps_malloc", "frees_*"].map(|name| profile.count(name)),
        [100_000, 0],
        "{profile}"
    );
}

#[test]
fn the_target_runs_to_its_end_when_profctl_is_killed() {
    let scratch = Scratch::with("leaks");
    let mut program = scratch.run("./leaks churn wait").start();
    let recorder = attach(&scratch, &format!("{EXACT} -p {}", program.pid()));
    release(&mut program);
    std::thread::sleep(std::time::Duration::from_millis(300));
    recorder.signal(Signal::SIGKILL);
    program.wait().ok();
}

#[test]
fn a_heap_that_is_not_seen_is_named_and_an_unknown_allocator_is_refused() {
    let scratch = Scratch::default();
    scratch.build("gcc -static -s -o stripped", "leaks.c").build("go build -o hot", "hot.go");
    let program = scratch.run("./stripped server wait").start();
    scratch
        .run(&format!("profctl record --memory -p {}", program.pid()))
        .finish()
        .assert_refused(1, "no known allocator");
    for (command, remedy) in [("./hot", "runtime/pprof"), ("java -version", "jcmd")] {
        let stderr = scratch
            .run(&format!("profctl record --memory -d 2 -o out.folded -- {command}"))
            .finish()
            .stderr;
        assert!(stderr.contains("own heap is not seen") && stderr.contains(remedy), "{stderr}");
    }
    scratch
        .run("profctl record --memory -o out.stacks -- true")
        .finish()
        .assert_refused(2, "cannot hold memory");
}

/// Two programs are killed, and only the second by the OOM killer.
pub const OOM_KILL: &str = "
    profiler-agent 2>agent.log &
    until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.2; done
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    mkdir /sys/fs/cgroup/shop.service
    echo 64M >/sys/fs/cgroup/shop.service/memory.max
    timeout -s KILL 1 sleep 5 || true
    sh -c 'echo $$ >/sys/fs/cgroup/shop.service/cgroup.procs; exec leaks greedy' || true
    until profctl memory 2>/dev/null | grep -q OOM; do sleep 0.5; done
    profctl memory --format json
    dmesg | grep -o 'Killed process [0-9]*' >&2";

#[test]
fn in_a_guest_allocations_are_exact_and_an_oom_kill_is_kept() {
    for series in SERIES {
        let scratch = Scratch::default();
        scratch.build("gcc -fno-optimize-sibling-calls -o leaks", "leaks.c");
        let results = Guest::new(&scratch, series)
            .program("leaks")
            .step(
                "record",
                &format!("profctl record {EXACT} -o out.folded -- leaks each-way; cat out.folded"),
            )
            .step("kill", OOM_KILL)
            .run();
        assert_each_way(&Folded::parse(&results["record"].ok().stdout), series);
        let kills = results["kill"].json()["oom_kills"].take();
        let [kill] = &kills.as_array().unwrap()[..] else { panic!("{kills}") };
        assert!(
            results["kill"].stderr.contains(&format!("Killed process {}\n", kill["pid"])),
            "{:?}",
            results["kill"]
        );
        assert_eq!([&kill["process"], &kill["unit"]], ["leaks", "shop.service"]);
        assert_near(
            "the peak",
            kill["peak_bytes"].as_f64().unwrap(),
            (64 * MIB) as f64,
            (4 * MIB) as f64,
        );
    }
}
