//! Processes that are short, many or huge, and files that change under them.

use nix::sys::signal::Signal;
use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{Steal, built, wait_for};

/// Nothing is lost, the samples match the CPU time, and nearly all stacks are whole.
fn record_all_of(scratch: &Scratch, script: &str) -> Folded {
    scratch.build("gcc -o timed", "timed.c").write("script.sh", script);
    let steal = Steal::from_now();
    let (profile, finished) = scratch.record("-- ./timed sh -e script.sh");
    steal.assert_samples_match(
        profile.total(),
        finished.stdout.lines().last().unwrap().parse().unwrap(),
    );
    assert!(profile.whole_share() >= 0.99, "{}", profile.with("[incomplete]"));
    profile
}

#[test]
fn processes_of_50_ms_have_whole_and_named_stacks_even_from_copies_that_are_deleted() {
    for run in ["./stacks sort 0.05", "cp stacks copy; ./copy sort 0.05; rm copy"] {
        let profile = record_all_of(
            &Scratch::with("stacks"),
            &format!("for round in $(seq 200); do {run}; done"),
        );
        assert!(profile.count("main;sort;..;compare;spin") > 9500, "{profile}");
    }
}

#[test]
fn the_agent_names_a_program_that_is_run_over_and_over_and_then_one_written_over_it() {
    let scratch = Scratch::default();
    scratch
        .build("gcc -DSPINNER=spin_old -o app", "life.c")
        .build("gcc -DSPINNER=spin_new -o new", "life.c");
    let runs = "for round in $(seq 100); do ./app 0.02; done";
    let script = format!("read line; {runs}; cat new >app; {runs}; rm app; echo >done; read line");
    let mut shell = scratch.run("sh -ec").arg(script).stdout(std::process::Stdio::null()).start();
    let agent =
        Agent::start(&scratch, "frequency: 999", &format!("--pid {} --children", shell.pid()));
    system_tests::held::release(&mut shell);
    wait_for("the runs", || scratch.path("done").exists().then_some(()));
    let profile = wait_for("the last samples", || {
        Some(agent.folded("")).filter(|profile| profile.count("spin_new") > 1500)
    });
    assert!(profile.count("spin_old") > 1500, "{profile}");
    assert!(profile.whole_share() >= 0.99, "{}", profile.with("[incomplete]"));
    agent.stop();
}

#[test]
fn a_parallel_c_build_is_sampled_in_full_with_whole_stacks() {
    let scratch = Scratch::default();
    let make = format!("make -s -B -j 4 -f {}", workload("Makefile").display());
    let profile =
        record_all_of(&scratch, &format!("unset MAKEFLAGS; for round in 1 2 3 4; do {make}; done"));
    assert!(profile.count("cc1;..;toplev::main(int, char**)") > profile.total() / 3, "{profile}");
}

#[test]
fn each_process_has_its_own_builds_names_when_the_file_is_replaced_or_deleted() {
    let scratch = Scratch::with("crowded");
    let start = |spinner: &str| {
        let program = scratch
            .build(&format!("gcc -DSPINNER={spinner} -o new"), "life.c")
            .shell("mv new app")
            .run("./app 600")
            .start();
        (format!("-p {}", program.pid()), program)
    };
    let ((old, _old), (new, _new)) = (start("spin_old"), start("spin_new"));
    let in_memory = scratch.shell("rm app").run("./crowded memfd").start();
    wait_for("the exec", || {
        scratch.read(&format!("/proc/{}/maps", in_memory.pid())).contains("memfd:").then_some(())
    });
    for (pid, spinner) in
        [(old, "spin_old"), (new, "spin_new"), (format!("-p {}", in_memory.pid()), "spin")]
    {
        let (profile, _) = scratch.record(&format!("-d 0.4 {pid}"));
        profile.assert_whole("spin*", &format!("main;{spinner}"));
    }
}

#[test]
fn a_worker_is_named_after_the_first_thread_has_exited() {
    let scratch = Scratch::with("crowded");
    let program = scratch.run("./crowded orphan").start();
    wait_for("the first thread to exit", || {
        scratch.read(&format!("/proc/{}/maps", program.pid())).is_empty().then_some(())
    });
    scratch
        .record(&format!("-d 0.4 -p {}", program.pid()))
        .0
        .assert_whole("spin", "crowded;*;..;spin");
    drop(program);
    let ended = scratch.run("profctl record -d 3 -o second.folded -- ./crowded orphan").finish();
    // At its deadline the command gets SIGTERM.
    assert_eq!(ended.status, Some(128 + Signal::SIGTERM as i32), "{ended:?}");
    let profile = Folded::parse(&scratch.read("second.folded"));
    assert!(profile.share("spin") > 0.95 && profile.whole_share() > 0.99, "{profile}");
}

#[test]
fn a_library_that_is_cut_to_nothing_costs_only_its_own_names() {
    let scratch = Scratch::with("loader");
    scratch
        .build("gcc -g -shared -fPIC -DSPINNER=hot -DPADDING=8 -o plugin.so", "plugin.c")
        .build("gcc -o split", "split.c");
    let (victim, bystander) =
        (scratch.run("./loader 600 ./plugin.so").start(), scratch.run("./split").start());
    let agent = Agent::start(
        &scratch,
        "frequency: 999",
        &format!("--pid {} --pid {}", victim.pid(), bystander.pid()),
    );
    // Stopped, it does not die of the cut itself, and samples of it are still on their way.
    wait_for("its samples", || {
        Some(agent.wait_for_samples(1)).filter(|_| agent.folded("").count("hot") > 0)
    });
    victim.signal(Signal::SIGSTOP);
    scratch.write("plugin.so", "");
    let before = agent.folded("").count("main;three");
    wait_for("more of the other's samples", || {
        (agent.folded("").count("main;three") > before + 1500).then_some(())
    });
    agent.stop();
}

#[test]
fn a_library_that_is_cut_or_rewritten_before_it_is_read_gets_no_wrong_names() {
    let scratch = Scratch::with("loader");
    let build = |name| format!("gcc -g -shared -fPIC -DSPINNER={name} -DPADDING=8 -o {name}.so");
    scratch
        .build(&build("hot"), "plugin.c")
        .build(&build("bad"), "plugin.c")
        .build("gcc -o split", "split.c");
    for change in [": >plugin.so", "cat bad.so >plugin.so"] {
        let bystander =
            scratch.shell("rm -rf data plugin.so; cp hot.so plugin.so").run("./split").start();
        let mut victim =
            scratch.run("sh -c").arg("read line; exec ./loader 600 ./plugin.so").start();
        let agent = Agent::start(
            &scratch,
            "frequency: 999",
            &format!("--pid {} --pid {}", victim.pid(), bystander.pid()),
        );
        agent.wait_for_samples(100);
        // The agent is stopped, so it has read nothing of the library when that changes.
        agent.process.signal(Signal::SIGSTOP);
        system_tests::held::release(&mut victim);
        let ticks = || {
            scratch
                .read(&format!("/proc/{}/stat", victim.pid()))
                .split(' ')
                .nth(13)?
                .parse::<u32>()
                .ok()
        };
        wait_for("its work", || (ticks() > Some(10)).then_some(()));
        victim.signal(Signal::SIGSTOP);
        scratch.shell(change);
        agent.process.signal(Signal::SIGCONT);
        agent.wait_for_all_until_now();
        agent.wait_for_samples(200);
        let profile = agent.folded("");
        assert!(profile.count("plugin.so+*") > 50 && profile.count("bad") == 0, "{profile}");
        profile.assert_whole("three", "main;three");
        agent.stop();
    }
}

#[test]
fn a_parser_that_dies_is_replaced() {
    let scratch = Scratch::with("split");
    let mut shell = scratch
        .shell("cp split second")
        .run("sh -c")
        .arg("./split >/dev/null & read line; ./second")
        .start();
    let agent =
        Agent::start(&scratch, "frequency: 999", &format!("--pid {} --children", shell.pid()));
    agent.wait_for_samples(500);
    let workers =
        wait_for("a parser", || Some(agent.workers()).filter(|workers| !workers.is_empty()));
    let status = scratch.read(&format!("/proc/{}/status", workers[0]));
    assert!(
        ["Uid:\t65534", "CapPrm:\t0000000000000000", "Seccomp:\t2"]
            .iter()
            .all(|line| status.contains(line)),
        "{status}"
    );
    workers.iter().for_each(|pid| drop(scratch.run(&format!("kill -KILL {pid}")).finish()));
    system_tests::held::release(&mut shell);
    wait_for("new names", || {
        Some(agent.folded("")).filter(|profile| profile.count("second;_start;..;main;three") > 100)
    });
    agent.stop();
}

#[test]
fn a_huge_process_is_profiled_and_the_others_do_not_suffer() {
    let scratch = Scratch::with("crowded");
    scratch.build("gcc -o split", "split.c");
    for case in ["mappings", "threads"] {
        scratch.write("script.sh", format!("./crowded {case} & ./split 2; kill $!"));
        let steal = Steal::from_now();
        let (profile, finished) = scratch.record("-- sh script.sh");
        // Which of two programs a tick meets on a shared CPU is chance, so the margin is wider.
        steal.assert_samples_within(
            0.15,
            profile.count("split;_start;..;main"),
            finished.stdout.trim().parse().unwrap(),
        );
        profile.assert_whole("spin", "main;spin");
    }
}

#[test]
fn over_12000_binaries_descriptors_and_memory_level_off_and_their_file_system_can_be_unmounted() {
    let scratch = Scratch::with("stacks");
    scratch.write("agent.yaml", "{max_memory: 128 MiB, data_dir: data}");
    let script = format!(
        "ulimit -n 1024; mkdir disk; mount -t tmpfs none disk
        sh -c 'while read round; do for copy in $(seq 1000); do cp stacks disk/$round-$copy; disk/$round-$copy sort 0.003; done; echo done; done' <orders >reports &
        exec {} --config agent.yaml --log-level warn --socket agent.sock -F 999 --pid $! --children",
        built("profiler-agent").display()
    );
    let agent =
        scratch.shell("mkfifo orders reports").run("unshare --mount sh -ec").arg(script).start();
    let mut orders = std::fs::File::options().write(true).open(scratch.path("orders")).unwrap();
    let mut reports = std::io::BufRead::lines(std::io::BufReader::new(
        std::fs::File::open(scratch.path("reports")).unwrap(),
    ));
    wait_for("the agent", || {
        (scratch.run("profctl status").finish().status == Some(0)).then_some(())
    });
    let readings: [_; 12] = std::array::from_fn(|round| {
        std::io::Write::write_all(&mut orders, format!("{round}\n").as_bytes()).unwrap();
        reports.next().unwrap().unwrap();
        // A roll-up of the history takes some megabytes for a moment, so the least of three readings counts.
        let read = |_| -> u64 {
            std::thread::sleep(std::time::Duration::from_millis(150));
            let status = scratch.read(&format!("/proc/{}/status", agent.pid()));
            let value = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
            value.unwrap().trim().trim_end_matches(" kB").parse().unwrap()
        };
        let kib = (0..3).map(read).min().unwrap();
        (std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count(), kib)
    });
    println!("{readings:?}");
    // The caches fill at 4 MiB a round, and under this cap they are full after seven.
    let most_kib = |rounds: &[(usize, u64)]| rounds.iter().map(|(_, kib)| *kib).max().unwrap();
    assert!(most_kib(&readings[7..]) < most_kib(&readings[..7]) + (8 << 10), "{readings:?}");
    assert!(readings.iter().all(|(descriptors, _)| *descriptors < 500), "{readings:?}");
    let profile =
        Folded::parse(&scratch.run("profctl export --since 10m --format folded -o -").text());
    assert!(profile.count("main;sort;..;spin") > 28_000, "{profile}");
    let unmount = || {
        scratch
            .run(&format!("nsenter --mount -t {} umount", agent.pid()))
            .arg(scratch.path("disk"))
            .finish()
            .status
    };
    wait_for("the unmount", || (unmount() == Some(0)).then_some(()));
}
