//! Java, Node.js, PHP and Ruby, in processes that were started with no flags and are running already.

use std::path::Path;

use system_tests::agent::Agent;
use system_tests::folded::Folded;
use system_tests::incidents::ready;
use system_tests::languages::Language::{self, Java, Node, Php, Ruby};
use system_tests::languages::{CHURNS, named_after_copies};
use system_tests::process::{Run, Running};
use system_tests::scratch::{Scratch, workload};
use system_tests::{optional_tool, pprof, wait_for};

fn record(scratch: &Scratch, program: &Running) -> Folded {
    scratch.record(&format!("-d 1 -o out.pprof -p {}", program.pid())).0
}

/// Threads that compile or collect garbage are left out, since they do not run the chain.
pub fn of_workload(profile: &Folded) -> Folded {
    ["CompileBroker*", "VMThread*", "node::(anonymous namespace)::PlatformWorkerThread*"]
        .iter()
        .fold(profile.clone(), |rest, helper| rest.without(helper))
}

#[track_caller]
fn assert_whole_and_named(profile: &Folded, chain: &str) {
    let all = of_workload(profile);
    let right = all.with(chain).without("[incomplete]").without("[unknown]");
    println!("{} of {}", right.total(), all.total());
    let wrong = all.filter(|stack| right.0.iter().all(|(other, _)| other != stack));
    assert!(
        all.total() > 200 && right.total() * 100 >= all.total() * 99,
        "of {}:\n{wrong}",
        all.total()
    );
}

/// Whether nine in ten of the samples in `out.pprof` that are in leaf have the lines that the source marks.
fn has_right_lines(language: Language, scratch: &Scratch) -> bool {
    let samples = pprof::read(scratch.path("out.pprof"));
    let places = ["the hot loop", "the call of leaf"].map(|comment| language.place_of(comment));
    let (mut all, mut right) = (0, 0);
    for sample in &samples {
        let Some(leaf) = sample.names.iter().position(|name| name == language.leaf()) else {
            continue;
        };
        all += sample.count;
        if sample.places[leaf..].iter().zip(&places).all(|(found, place)| found.ends_with(place)) {
            right += sample.count;
        }
    }
    println!("{right} of {all} are at {places:?}");
    right * 10 >= all * 9
}

fn assert_runs(
    language: Language,
    scratch: &Scratch,
    program: &Path,
    flags: &str,
    mode: &str,
    callers: &str,
) {
    let profile = record(scratch, &language.start(scratch, program, flags, mode));
    assert_whole_and_named(&profile, &format!("{callers};..;{}", language.chain()));
}

fn assert_each_version(language: Language, callers: &str) -> Scratch {
    let scratch = language.scratch();
    for program in language.programs() {
        let running = language.start(&scratch, &program, "", "plain");
        // V8 has lines only in its top tier, which the callers of leaf may reach during the first recordings.
        let mut recordings = 0..if language == Node { 3 } else { 1 };
        assert!(recordings.any(|_| {
            let chain = format!("{callers};..;{}", language.chain());
            assert_whole_and_named(&record(&scratch, &running), &chain);
            has_right_lines(language, &scratch)
        }));
    }
    scratch
}

#[test]
fn java_has_its_frames_in_each_version_when_interpreted_in_virtual_threads_and_through_jni() {
    let scratch = assert_each_version(Java, "start_thread;..;JavaMain;..;Chain.main");
    assert_runs(
        Java,
        &scratch,
        "java".as_ref(),
        "-Xint",
        "plain",
        "JavaMain;..;Chain.main;Chain.spin",
    );
    assert!(has_right_lines(Java, &scratch));
    scratch.shell(&format!(
        "include=$(dirname $(realpath $(command -v javac)))/../include
        gcc -O2 -shared -fPIC -I$include -I$include/linux -o libthrough.so {}",
        workload("through.c").display()
    ));
    let through_c = "JavaMain;..;Chain.main;Chain.throughC;Java_Chain_throughC";
    assert_runs(Java, &scratch, "java".as_ref(), "", "jni", through_c);
    for java in Java.programs().iter().skip(2) {
        assert_runs(
            Java,
            &scratch,
            java,
            "",
            "virtual",
            "start_thread;..;java.lang.VirtualThread.run",
        );
    }
}

#[test]
fn node_has_its_frames_in_each_version_and_tier_in_workers_and_under_another_name() {
    let scratch = assert_each_version(Node, "_start;..;node::Start*;..;main");
    let newest = Node.programs().pop().unwrap();
    for tier in ["--max-opt=0", "--max-opt=1", "--max-opt=2 --no-maglev-inlining"]
        .into_iter()
        .filter(|_| newest.is_absolute())
    {
        assert_runs(Node, &scratch, &newest, tier, "plain", "_start;..;main");
    }
    scratch.shell("cp $(command -v node) renamed");
    assert_runs(Node, &scratch, "./renamed".as_ref(), "", "worker", "start_thread;..;main");
}

#[test]
fn php_has_its_frames_in_each_version_and_in_fibers() {
    let scratch = assert_each_version(Php, "__libc_start_main*;..;{main} chain.php");
    for php in Php.programs() {
        assert_runs(Php, &scratch, &php, "", "fiber", "{closure} chain.php:27");
    }
}

#[test]
fn the_workers_of_php_fpm_have_their_frames_request_after_request() {
    let scratch = Php.scratch();
    let pool = "[global]\nerror_log=log\n[www]\nlisten=fpm.sock\npm=static\npm.max_children=2\npm.max_requests=20\n";
    scratch.write("fpm.conf", pool);
    let server = scratch.run("php-fpm8.2 -F -R -y fpm.conf -p").arg(scratch.path("")).start();
    let requests = "while :; do SCRIPT_FILENAME=$PWD/chain.php REQUEST_METHOD=GET cgi-fcgi -bind -connect fpm.sock; done >pages 2>&1";
    let _load = scratch.run("sh -c").arg(requests).start();
    wait_for("a page", || {
        std::fs::read_to_string(scratch.path("pages")).ok()?.contains("ready").then_some(())
    });
    let profile = scratch.record(&format!("-d 3 --children -p {}", server.pid())).0;
    assert_whole_and_named(
        &profile.with("zend_execute"),
        &format!("{{main}} chain.php;{}", Php.chain()),
    );
}

#[test]
fn ruby_has_its_frames_in_each_version_with_yjit_and_in_threads_and_fibers() {
    let scratch = assert_each_version(Ruby, "__libc_start_main*;..;<main>");
    for ruby in Ruby.programs().iter().skip(1) {
        assert_runs(
            Ruby,
            &scratch,
            ruby,
            "--yjit --yjit-call-threshold=2",
            "plain",
            "__libc_start_main*;..;<main>",
        );
    }
    assert_runs(
        Ruby,
        &scratch,
        Ruby.program().as_ref(),
        "",
        "thread",
        "start_thread;..;block in <main>",
    );
    assert_runs(Ruby, &scratch, &Ruby.programs().pop().unwrap(), "", "fiber", "block in <main>");
}

#[test]
fn a_blocked_thread_has_its_frames_also_in_a_container() {
    for language in Language::ALL {
        let scratch = language.scratch();
        let line = language.command_line(language.program().as_ref(), "", "blocked");
        let container =
            ready(&scratch, &format!("unshare --pid --fork --kill-child --mount-proc {line}"));
        let pid = scratch.run(&format!("pgrep -P {}", container.pid())).text();
        let stack = wait_for(&format!("{language:?} to block in leaf"), || {
            let rows =
                scratch.run(&format!("profctl threads --format json --pid {pid}")).finish().json()
                    ["rows"]
                    .take();
            let blocked = rows.as_array()?.iter().find(|row| {
                row["state"] == "asleep"
                    && row["stack"].as_array().unwrap().contains(&language.leaf().into())
            })?;
            serde_json::from_value::<Vec<String>>(blocked["stack"].clone()).ok()
        });
        let profile = Folded(vec![(stack, 1)]);
        assert_eq!(profile.without("[incomplete]").count(language.chain()), 1, "{profile}");
    }
}

#[test]
fn waits_have_their_frames() {
    for language in Language::ALL {
        let scratch = language.scratch();
        let program = language.start(&scratch, language.program().as_ref(), "", "plain");
        let pauses = format!(
            "while kill -STOP {0}; do sleep 0.02; kill -CONT {0}; sleep 0.02; done",
            program.pid()
        );
        let _pauses = scratch.run("sh -c").arg(pauses).start();
        let waits =
            scratch.record(&format!("--off-cpu -d 0.7 -p {}", program.pid())).0.with("[asleep]");
        let paused = waits.with(language.leaf());
        assert!(
            paused.total() > 100_000
                && paused.without("[incomplete]").share(language.chain()) > 0.9,
            "{waits}"
        );
    }
}

#[test]
fn no_frame_gets_the_name_of_code_that_was_unloaded_or_collected() {
    for (language, mode) in [Java, Node].into_iter().flat_map(|it| CHURNS.map(|mode| (it, mode))) {
        let scratch = language.scratch();
        let program = language.churn(&scratch, &language.programs().pop().unwrap(), mode);
        let profile = scratch.record(&format!("-F 4999 -d 5 -p {}", program.pid())).0;
        let (named, wrong) = named_after_copies(&profile);
        println!("{} of {} samples have the name of a copy", named.total(), profile.total());
        assert!(named.total() > 200 && wrong.total() == 0, "{wrong}");
    }
}

#[test]
fn javascript_that_is_optimised_again_in_place_does_not_keep_its_old_inlined_functions() {
    let scratch = Scratch::default();
    scratch.write("inlined.js", std::fs::read(workload("inlined.js")).unwrap());
    let flags = "--allow-natives-syntax --expose-gc --single-threaded --no-sparkplug";
    for node in Node.programs() {
        let program = ready(&scratch, &format!("{} {flags} inlined.js", node.display()));
        let profile = scratch.record(&format!("-d 6 -p {}", program.pid())).0;
        let (named, wrong) = named_after_copies(&profile);
        assert!(named.total() > 200 && wrong.total() == 0, "{wrong}");
    }
}

#[test]
fn an_inlined_java_method_that_no_longer_runs_is_not_named() {
    let scratch = Scratch::default();
    scratch.run("javac --release 11 -d .").arg(workload("Skips.java")).finish().ok();
    for java in Java.programs() {
        let program = ready(&scratch, &format!("{} Skips", java.display()));
        let profile = record(&scratch, &program);
        assert!(
            profile.count("Skips.main") > 200 && profile.count("Skips.skipped") == 0,
            "{profile}"
        );
    }
}

#[test]
fn a_version_that_is_not_known_has_native_frames_and_one_warning_and_both_are_listed() {
    let scratch = Php.scratch();
    let mut php = std::fs::read(format!("/usr/bin/{}", Php.program())).unwrap();
    for (known, unknown) in [("API420220829", "API420990101"), ("PHP/8.2", "PHP/9.9")] {
        php = regex::bytes::Regex::new(known).unwrap().replace_all(&php, unknown.as_bytes()).into();
    }
    scratch.write("future", php);
    scratch.shell("chmod +x future");
    let (future, known) = (
        Php.start(&scratch, "./future".as_ref(), "-n", "plain"),
        Php.start(&scratch, Php.program().as_ref(), "", "plain"),
    );
    let agent =
        Agent::start(&scratch, "", &format!("--pid {} --pid {}", future.pid(), known.pid()));
    let status = agent.wait_for_samples(300);
    let listed = Vec::from_iter(status["runtimes"].as_array().unwrap().iter().map(|runtime| {
        format!(
            "{} {:.3} {} {}",
            runtime["name"].as_str().unwrap(),
            runtime["version"].as_str().unwrap(),
            runtime["readable"],
            runtime["processes"]
        )
    }));
    assert_eq!(listed, ["PHP 8.2 true 1", "PHP 9.9 false 1"]);
    let doctor = scratch.run("profctl doctor").finish().stdout;
    assert!(
        doctor.contains("the frames of PHP 8.2") && doctor.contains("the frames of PHP 9.9"),
        "{doctor}"
    );
    let native = agent.folded(&format!("--pid {}", future.pid()));
    assert!(
        native.share("__libc_start_main*;..;execute_ex") > 0.9 && native.count("leaf") == 0,
        "{native}"
    );
    assert_eq!(agent.stop().matches("the frames of PHP 9.9").count(), 1);
}

#[test]
fn a_generator_that_has_just_lost_its_caller_is_not_taken_for_the_root() {
    let (scratch, Some(python)) = (Scratch::default(), optional_tool("python3.12/bin/python3"))
    else {
        return;
    };
    let command = format!("-- {} {} pool", python.display(), workload("forks.py").display());
    let in_generator = scratch.record(&command).0.with("job.<locals>.<genexpr>");
    let misplaced = in_generator.without("job").without("[incomplete]");
    assert!(in_generator.total() > 200 && misplaced.total() == 0, "{misplaced}");
}

#[test]
fn forked_children_and_greenlets_of_python_have_their_frames() {
    let (scratch, forks) = (Scratch::default(), workload("forks.py"));
    let record =
        |mode| scratch.record(&format!("-- /usr/bin/python3 {} {mode}", forks.display())).0;
    let pool = record("pool");
    assert!(pool.share("pool;job") > 0.95, "{}", pool.without("job"));
    let greenlets = record("greenlets").with("job");
    assert!(greenlets.whole_share() > 0.99 && greenlets.count("greenlets") == 0, "{greenlets}");
    system_tests::assert_near(
        "the larger share",
        greenlets.share("*large;*take_turns;job"),
        0.75,
        0.05,
    );
}

#[test]
fn a_free_threaded_python_has_its_frames() {
    let Some(python) = optional_tool("python3.14t/bin/python3") else { return };
    let scratch = Scratch::default();
    let program =
        ready(&scratch, &format!("{} {}", python.display(), workload("chain.py").display()));
    assert_whole_and_named(&record(&scratch, &program), "_start;..;<module>;outer;middle;leaf");
}
