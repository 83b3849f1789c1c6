//! The arm64 build, in emulated guests. `make test-arm64` runs these.

use system_tests::folded::Folded;
use system_tests::guest::{Guest, Results, SERIES, TRACED, arm64_build};
use system_tests::languages::Language;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{built, project};

use crate::{UNWIND_MODES, allocations, kernel_functions, package};

const GCC: &str = "aarch64-linux-gnu-gcc";
const SIGNED: &str = "-mbranch-protection=standard";
const RECORD: &str = "profctl record -F 199 -o out.folded";
/// The arguments of `stacks`, its hot function, and the calls that lead there.
const CASES: [(&str, &str, &str); 9] = [
    ("sort 1", "spin", "_start;..;main;sort;*;..;compare;spin"),
    ("thread 1", "spin", "worker;sort;..;compare;spin"),
    ("recurse 1 3", "spin", "main;recurse;recurse;recurse;spin"),
    ("noreturn 1", "spin", "main;ends_in_call;never_returns;spin"),
    ("signal 1", "spin", "main;take_signal;interrupted;*;handler;spin"),
    ("altstack 1", "spin", "main;take_signal;interrupted;*;handler;spin"),
    ("frames 1", "spin", "main;with_alloca;aligned_with_alloca;aligned;spin"),
    ("edges 1", "mid", "main;edges;mid"),
    ("clock 1", "*clock_gettime", "main;read_clock;..;*clock_gettime"),
];

fn profile(results: &Results, step: &str) -> Folded {
    Folded::parse(&results[step].ok().stdout)
}

/// Of the samples that have a user stack. A few are in the first function of the path, and not in its last.
#[track_caller]
fn assert_99_percent(what: &str, all: &Folded, path: &str) {
    let all = all.filter(|stack| stack[1..].iter().any(|name| !name.ends_with("_[k]")));
    let right =
        all.with(path.split(';').next().unwrap()).without("[incomplete]").without("[unknown]");
    println!("{what}: {} of {} are whole and named", right.total(), all.total());
    let wrong = all.filter(|stack| right.0.iter().all(|(other, _)| other != stack));
    assert!(
        all.total() > 200 && right.total() * 100 >= all.total() * 99 && all.share(path) > 0.9,
        "{what}:\n{wrong}"
    );
}

fn with_stacks(scratch: &Scratch, series: &str, builds: &[(&str, &str)], modes: &[&str]) {
    let mut guest = Guest::arm64(scratch, series);
    let runs = || {
        builds.iter().flat_map(|(name, _)| {
            modes.iter().flat_map(move |mode| CASES.map(|case| (*name, *mode, case)))
        })
    };
    for (name, flags) in builds {
        scratch.build(&format!("{GCC} {flags} -o {name}"), "stacks.c");
        guest.program(name);
    }
    let step = |name: &str, mode: &str, arguments: &str| {
        format!("{name}-{mode}-{}", arguments.split(' ').next().unwrap())
    };
    for (name, mode, (arguments, ..)) in runs() {
        guest.step(
            &step(name, mode, arguments),
            &format!("{RECORD} --unwind {mode} -- {name} {arguments}; cat out.folded"),
        );
    }
    let results = guest.run();
    let mut all = Folded::default();
    for (name, mode, (arguments, hot, path)) in runs() {
        let step = step(name, mode, arguments);
        println!("{step}: {}", results[&step].stderr.lines().next().unwrap_or_default());
        profile(&results, &step).assert_whole(hot, path);
        assert_eq!(results[&step].stderr.contains(" 0.0% walked in BPF"), mode == "copy");
        all.0.extend(profile(&results, &step).0);
    }
    assert_99_percent(series, &all, "*");
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn c_is_whole_with_no_frame_pointers_and_with_signed_return_addresses() {
    let scratch = Scratch::default();
    with_stacks(
        &scratch,
        "6.1",
        &[("plain", "-fomit-frame-pointer"), ("signed", SIGNED)],
        &["auto"],
    );
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn c_is_whole_with_pages_of_16_kib_in_both_modes() {
    with_stacks(
        &Scratch::default(),
        "6.12",
        &[("signed", &format!("{SIGNED} -fomit-frame-pointer"))],
        &UNWIND_MODES,
    );
}

/// It records the command once that has printed a line, or after a while.
fn attached(command: &str) -> String {
    format!(
        "{command} >ready & for turn in $(seq 200); do [ ! -s ready ] || break; sleep 0.5; done
        {RECORD} -d 8 -p $!; kill $!; cat out.folded"
    )
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn rust_go_and_python_are_whole_and_named() {
    let scratch = Scratch::default();
    scratch.build(
        &format!("rustc -O --target aarch64-unknown-linux-gnu -C linker={GCC} -o names"),
        "names.rs",
    );
    scratch.build("env GOARCH=arm64 go build -ldflags=-s -o hot", "hot.go");
    let results = Guest::arm64(&scratch, "6.1")
        .program("names")
        .program("hot")
        .copy(workload("chain.py"), "/work/chain.py")
        .step("rust", "profctl record -F 499 -o out.folded -- names; cat out.folded")
        .step("go", &attached("(echo; exec hot forever)"))
        .step("python", &attached("python3 chain.py"))
        .run();
    // The first samples are in the dynamic loader, whose stacks do not start at `_start`.
    let rust = profile(&results, "rust").filter(|stack| !stack[1].starts_with("ld-linux"));
    assert_99_percent("Rust", &rust, "_start;..;names::main;*go");
    // The scheduler has threads and stacks of its own, which hold none of the workload.
    let go = profile(&results, "go").without("runtime.sysmon").without("runtime.schedule");
    let go = go.filter(|stack| stack[1] != "runtime.mcall");
    assert_99_percent("Go", &go, "runtime.main;main.main");
    assert_99_percent("Python", &profile(&results, "python"), "outer;middle;leaf");
}

fn assert_language(language: Language, commands: &[&str]) {
    let scratch = language.scratch();
    let mut guest = Guest::arm64(&scratch, "6.1");
    scratch.shell("mkdir root/work; cp Chain* chain* root/work 2>/dev/null || true");
    for (number, command) in commands.iter().enumerate() {
        guest.step(&number.to_string(), &attached(command));
    }
    let results = guest.run();
    for (number, command) in commands.iter().enumerate() {
        let all = crate::languages::of_workload(&profile(&results, &number.to_string()));
        // Debian's libnode is stripped, so V8's compiler threads are known only by their work.
        let all = all.without("WatcherThread::*").without("v8::internal::OptimizingCompileDisp*");
        assert_99_percent(command, &all, language.chain());
    }
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn java_is_whole_and_named_in_each_tier() {
    let commands = ["", "-Xint", "-XX:TieredStopAtLevel=1 -XX:-Inline"]
        .map(|flags| format!("/usr/lib/jvm/java-17-openjdk-arm64/bin/java {flags} Chain plain"));
    assert_language(Language::Java, &commands.each_ref().map(String::as_str));
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn node_is_whole_and_named() {
    assert_language(Language::Node, &["node chain.js plain", "node --no-opt chain.js plain"]);
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn php_and_ruby_are_whole_and_named() {
    assert_language(Language::Php, &["php8.2 chain.php plain"]);
    assert_language(Language::Ruby, &["ruby3.1 chain.rb plain"]);
}

const SLOW_NAPS: &str = "
    hold calls sleeps
    tracer user profctl funcslower -p $held --stacks --format json calls:nap 190ms
    release; cat user.out";

const STALL: &str = "
    profiler-agent 2>agent.log &
    until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.5; done
    (sleep 12; echo sleep; sleep 100) | service pool 40 1 >service.out &
    until grep -q done service.out; do sleep 1; done
    sleep 4
    profctl stalls --comm service --since 8s --format json
    profctl threads --pid $(pidof service) >&2
    killall service profiler-agent; sleep 5";

#[test]
#[ignore = "it takes `make test-arm64`"]
fn slow_calls_a_stall_allocations_and_an_oom_kill_are_found() {
    for series in SERIES {
        let scratch = Scratch::default();
        let mut guest = Guest::arm64(&scratch, series);
        for (name, flags) in
            [("calls", ""), ("service", ""), ("leaks", "-fno-optimize-sibling-calls")]
        {
            scratch.build(&format!("{GCC} {SIGNED} {flags} -o {name}"), &format!("{name}.c"));
            guest.program(name);
        }
        let results = guest
            .step("kernel", &format!("backend=kprobe{TRACED}{}", kernel_functions::SLEEPS))
            .step("user", &format!("{TRACED}{SLOW_NAPS}"))
            .step("stall", STALL)
            .step("memory", "profctl record --memory --sample-bytes 1 -o out.folded -- leaks each-way; cat out.folded")
            .step("kill", allocations::OOM_KILL)
            .run();
        kernel_functions::assert_exactly_the_slow_sleeps(&results["kernel"]);
        let naps = results["user"].events();
        assert!(
            naps.len() == 5
                && naps.iter().all(|nap| nap["stack"].to_string().contains(r#""sleeps","nap"]"#)),
            "{naps:?}"
        );
        let stall = results["stall"].json()["rows"][0].take();
        assert_eq!(
            [&stall["cause"], &stall["function"], &stall["culprit"]["function"]],
            ["lock", "look_up_price", "update_prices"],
            "{stall}"
        );
        assert!(results["stall"].stderr.contains("clerk"), "{:?}", results["stall"]);
        allocations::assert_each_way(&profile(&results, "memory"), series);
        assert_eq!(results["kill"].json()["oom_kills"][0]["process"], "leaks");
    }
}

#[test]
#[ignore = "it takes `make test-arm64`"]
fn the_package_installs_and_serves() {
    let scratch = Scratch::default();
    scratch.build(&format!("{GCC} -o stacks"), "stacks.c");
    let mut pack = scratch.command(project().join("scripts/deb.sh"));
    pack.arg(arm64_build()).arg(".").arg(built("profctl")).finish().ok();
    let mut guest = Guest::arm64(&scratch, "6.1");
    scratch.shell("rm root/usr/bin/prof*; sed -i /^profiler/d root/etc/passwd root/etc/group; mv profiler_*_arm64.deb profiler.deb");
    let results = guest
        .under_systemd()
        .program("stacks")
        .copy("profiler.deb", "/work/profiler.deb")
        .write("/usr/bin/ldconfig", "")
        .write("/etc/machine-id", format!("{:032}\n", 1))
        .write("/etc/systemd/system/multi-user.target", "[Unit]\n")
        .step("install", "/usr/bin/dpkg -i profiler.deb; systemctl is-active profiler-agent")
        .step("top", package::TOP)
        .run();
    results["install"].ok();
    profile(&results, "top").assert_whole("read_zero_[k]", "main;read_zeros;..;read_zero_[k]");
}

/// With `SNAPSHOTS=DIRECTORY`, it also saves the guest's snapshots there.
#[test]
#[ignore = "it takes `make test-arm64`"]
fn a_perf_data_file_is_unwound_on_this_machine_and_snapshots_can_be_taken() {
    let scratch = Scratch::default();
    scratch.build(&format!("{GCC} {SIGNED} -fomit-frame-pointer -o stacks"), "stacks.c");
    let mut guest = Guest::arm64(&scratch, "6.1");
    guest.program("stacks").program(arm64_build().join("snapshot"));
    guest.step("perf", "perf record -q -e cpu-clock -F 99 --call-graph dwarf,4096 stacks sort 1; gzip <perf.data | base64");
    let cases = || {
        CASES
            .iter()
            .filter(|(_, hot, _)| *hot == "spin")
            .map(|(arguments, ..)| (arguments.split(' ').next().unwrap(), arguments))
    };
    for (name, arguments) in cases() {
        guest.step(
            name,
            &format!("stacks {} & sleep 1; snapshot $!; kill $!", arguments.replacen('1', "60", 1)),
        );
    }
    let results = guest.run();
    scratch.write("perf.txt", results["perf"].ok().stdout);
    let libraries = project().join("target/tools/arm64-root/usr/lib");
    scratch.shell(&format!(
        "base64 -d perf.txt >perf.data.gz; ln -s {} root/usr/lib",
        libraries.display()
    ));
    let folded =
        scratch.run("profctl export -i perf.data.gz --symfs root --format folded -o -").text();
    Folded::parse(&folded).assert_whole("spin", CASES[0].2);
    for (name, _) in cases() {
        assert!(results[name].json()["code"].to_string().contains("\"spin\""), "{name}");
        if let Some(directory) = std::env::var_os("SNAPSHOTS") {
            std::fs::write(
                project().join(directory).join(format!("{name}.json")),
                &results[name].stdout,
            )
            .unwrap();
        }
    }
}
