//! Each sample belongs to the program that ran it.

use system_tests::assert_near;
use system_tests::folded::Folded;
use system_tests::pprof;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

/// The programs `a` and `b`, which differ only in the name of their hot function.
fn twins() -> Scratch {
    let scratch = Scratch::default();
    scratch
        .build("gcc -no-pie -DSPINNER=spin_a -o a", "life.c")
        .build("gcc -no-pie -DSPINNER=spin_b -o b", "life.c");
    let address = |program| {
        scratch
            .run(&format!("nm {program}"))
            .text()
            .lines()
            .find(|line| line.contains("spin_"))
            .unwrap()[..16]
            .to_string()
    };
    assert_eq!(address("a"), address("b"));
    scratch
}

#[track_caller]
fn assert_half_each(profile: &Folded, [first, second]: [&str; 2]) {
    for function in [first, second] {
        assert_near(function, profile.share(function), 0.5, 0.05);
    }
}

#[track_caller]
fn assert_each_ran_its_own(profile: &Folded) {
    profile.assert_whole("spin_a", "a;_start;..;main;spin_a");
    profile.assert_whole("spin_b", "b;_start;..;main;spin_b");
    assert_half_each(profile, ["spin_a", "spin_b"]);
}

#[test]
fn after_exec_the_same_addresses_have_the_new_programs_names() {
    assert_each_ran_its_own(&twins().record("-- ./a 0.5 exec ./b").0);
}

#[test]
fn a_reused_pid_has_its_new_owners_names() {
    let scratch = twins();
    // The next pid can be chosen safely only in a namespace of the test's own.
    scratch.run("unshare --pid --fork --mount-proc profctl record -o out.folded -o out.pprof -- ./a 0.5 reuse ./b").finish().ok();
    assert_each_ran_its_own(&Folded::parse(&scratch.read("out.folded")));
    let samples = pprof::read(scratch.path("out.pprof"));
    assert!(
        samples
            .iter()
            .filter(|sample| sample.names[0].starts_with("spin_"))
            .all(|sample| sample.labels["pid"] == "500")
    );
}

#[test]
fn a_child_that_does_not_exec_has_its_parents_code_and_its_own_pid() {
    let scratch = twins();
    let (profile, _) = scratch.record("-o out.pprof -- ./a 0.5 fork");
    profile.assert_whole("in_child", "a;_start;..;main;in_child");
    assert_half_each(&profile, ["spin_a", "in_child"]);
    let samples = pprof::read(scratch.path("out.pprof"));
    let pid = |function| {
        &samples.iter().find(|sample| sample.names[0] == function).unwrap().labels["pid"]
    };
    assert_ne!(pid("spin_a"), pid("in_child"));
}

#[test]
fn a_library_that_takes_anothers_place_has_its_own_names_and_rules() {
    let scratch = Scratch::with("loader");
    scratch.build("gcc -shared -fPIC -DSPINNER=spin_a -DPADDING=8 -o a.so", "plugin.c");
    scratch.build("gcc -shared -fPIC -DSPINNER=spin_b -DPADDING=72 -o b.so", "plugin.c");
    let (profile, finished) = scratch.record("-- ./loader 0.5 ./a.so ./b.so");
    let pages = Vec::from_iter(finished.stdout.lines());
    assert_eq!(pages[0], pages[1], "the set-up loads both at one address");
    assert_half_each(&profile, ["spin_a", "spin_b"]);
    // For a moment the kernel may still walk by the old rules. Such a stack is cut, never wrong.
    let believed = profile.without("[incomplete]");
    believed.assert_whole("spin_a", "main;run;spin_a");
    believed.assert_whole("spin_b", "main;run;spin_b");
    assert!(profile.whole_share() > 0.9, "{profile}");
}

#[test]
fn code_that_is_mapped_while_the_profiler_starts_is_known() {
    let scratch = Scratch::with("mapper");
    let mapper = scratch.run("./mapper").start();
    let profile = scratch.record(&format!("-F 4999 -d 0.5 -p {}", mapper.pid())).0;
    assert!(profile.count("in_a_copy") > 100 && profile.count("[unknown]") == 0, "{profile}");
}
