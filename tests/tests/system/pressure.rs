//! Loads that are hard on the agent itself.

use profiler_agent::sys::usage::Usage;
use system_tests::agent::Agent;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{Steal, wait_for};

#[test]
fn deep_stacks_that_never_repeat_are_cut_and_counted_and_the_memory_cap_holds() {
    let scratch = Scratch::with("maze");
    scratch.build("gcc -o stacks", "stacks.c");
    let (maze, deep) =
        (scratch.run("./maze").start(), scratch.run("./stacks recurse 600 900").start());
    let flags = format!("--pid {} --pid {}", maze.pid(), deep.pid());
    let agent = Agent::start(&scratch, "frequency: 999\nmax_memory: 128 MiB", &flags);
    for _ in 0..15 {
        agent.wait_for_samples(1500);
        let Usage { resident_bytes, own_peak_bytes, map_bytes, .. } =
            Usage::of(&agent.process.pid());
        let bytes = resident_bytes.max(own_peak_bytes) + map_bytes;
        assert!(bytes < 128 << 20, "{} MiB", bytes >> 20);
    }
    let status = agent.status();
    assert!(
        status["outcomes"]["too_deep"].as_u64() > Some(5000) && status["kinds"]["cpu"]["lost"] == 0,
        "{status}"
    );
    assert!(
        matches!(&agent.problems()[..], [only] if only.contains(&format!("process {} ", maze.pid()))),
        "{status}"
    );
    agent
        .folded(&format!("--since 3s --pid {}", deep.pid()))
        .assert_whole("spin", "_start;..;main");
}

#[test]
fn a_rust_build_beside_busy_loops_loses_no_sample_and_has_whole_stacks() {
    let scratch = Scratch::with("timed");
    scratch.write("Cargo.toml", "[package]\nname = 'small'\nedition = '2024'\n[profile.dev]\nopt-level = 2\nincremental = false");
    let program = "let mut words = std::collections::BTreeMap::<String, usize>::new();
        std::env::args().for_each(|word| *words.entry(word).or_default() += 1);
        std::thread::spawn(move || println!(\"{words:?}\")).join().unwrap();";
    scratch.write("src/main.rs", format!("fn main() {{ {program} }}"));
    let _loops = [(); 2].map(|()| scratch.run("sh -c").arg("while :; do :; done").start());
    let steal = Steal::from_now();
    let (profile, finished) = scratch
        .record(&format!("-- ./timed {} build --offline -q --target-dir built", env!("CARGO")));
    steal.assert_samples_within(0.15, profile.total(), finished.stdout.trim().parse().unwrap());
    // By the frames themselves, and not by the profiler's own verdict.
    let in_user_code =
        profile.filter(|stack| stack[1..].iter().any(|name| !name.ends_with("_[k]")));
    let is_root = |name: &String| {
        ["_start", "_dl_start", "clone", "__clone", "start_thread", "ld-linux"]
            .iter()
            .any(|root| name.starts_with(root))
    };
    let cut = in_user_code.filter(|stack| !stack[1..].iter().take(2).any(is_root));
    assert!(cut.total() * 100 <= in_user_code.total(), "{}\n{cut}", finished.stderr);
}

#[test]
fn a_short_program_that_is_deleted_at_once_has_names_on_its_first_run() {
    let scratch = Scratch::default();
    scratch.build("gcc -static -DSPINNER=spin -o original", "life.c");
    // Known programs run all the time, so the agent lets its records gather before each new one.
    // Only the shell's descriptor keeps a copy, whose path is gone before it starts.
    let script = "read line
        for round in $(seq 12); do
            cp original brief; exec 3<brief; rm brief
            for turn in $(seq 13); do sleep 0.1; done
            /proc/self/fd/3 0.003; exec 3<&-
        done; echo >done; read line";
    let mut shell = scratch.run("sh -ec").arg(script).start();
    let agent =
        Agent::start(&scratch, "frequency: 999", &format!("--pid {} --children", shell.pid()));
    system_tests::held::release(&mut shell);
    wait_for("the runs", || scratch.path("done").exists().then_some(()));
    agent.wait_for_all_until_now();
    let profile = agent.folded("");
    let (named, unnamed) = (profile.count("main;spin"), profile.count("brief+*"));
    assert!(named >= 20 && named >= 5 * unnamed, "{profile}");
}

#[test]
fn node_with_its_code_on_huge_pages_has_the_names_and_stacks_of_a_plain_run() {
    let scratch = Scratch::default();
    scratch.write("hot.js", "require('fs').writeFileSync('started', ''); for (const end = Date.now() + process.argv[2] * 1e3; Date.now() < end;) JSON.parse(JSON.stringify([Math.random()]))");
    let (from_start, _) = scratch.record("-- node --use-largepages=on hot.js 1.5");
    std::fs::remove_file(scratch.path("started")).unwrap();
    let running = scratch.run("node --use-largepages=on hot.js 60").start();
    wait_for("node", || scratch.path("started").exists().then_some(()));
    let (attached, _) = scratch.record(&format!("-d 1 -p {}", running.pid()));
    for profile in [from_start, attached] {
        let parsing = profile.with("v8::internal::Builtin_JsonParse*");
        assert!(
            profile.share("_start;..;node::Start*") > 0.85 && parsing.total() > 50,
            "{profile}"
        );
    }
}
