//! Frames as the language's own tools see them: inlined, without shims, and with start lines.

use std::collections::BTreeSet;

use system_tests::agent::Agent;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{optional_tool, pprof};

/// A Go of 1.21 or later. `scripts/setup.sh` installs one where the system's is too old.
fn recent_go(scratch: &Scratch) -> Option<String> {
    let version = scratch.run("go env GOVERSION").text();
    let minor: u32 = version
        .trim_start_matches("go1.")
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .unwrap()
        .parse()
        .unwrap();
    if minor >= 21 {
        return Some("go".into());
    }
    Some(optional_tool("go/bin/go")?.display().to_string())
}

/// Copies `app` to `name`, with other words in the place of `gofunc` and after it in the file's
/// `runtime.moduledata`. The copy starts with a few instructions that put the runtime's own back.
fn with_module_data(scratch: &Scratch, name: &str, words: impl Fn([u64; 4]) -> [u64; 4]) {
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let (symbols, segments) = (scratch.run("nm app").text(), scratch.run("readelf -lW app").text());
    let address = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}")));
        hex(line.unwrap_or_else(|| panic!("there is no {name}")).split(' ').next().unwrap())
    };
    let offset = |address: u64| {
        let in_segment = |line: &str| {
            let fields = Vec::from_iter(line.split_whitespace());
            let ["LOAD", offset, start, _, size, ..] = fields[..] else { return None };
            let within = address.checked_sub(hex(start)).filter(|within| *within < hex(size))?;
            Some((hex(offset) + within) as usize)
        };
        segments.lines().find_map(in_segment).unwrap()
    };
    let mut bytes = std::fs::read(scratch.path("app")).unwrap();
    let word = |offset: usize| u64::from_le_bytes(*bytes[offset..].first_chunk().unwrap());
    let mut members = (address("runtime.firstmoduledata")..).step_by(8);
    let gofunc = members.find(|member| word(offset(*member)) == address("go:func.*")).unwrap();
    let own = [0, 8, 16, 24].map(|distance| word(offset(gofunc) + distance));

    const ENTRY_IN_HEADER: usize = 24;
    let instruction =
        |opcode: u8, operand: u64| [&[0x48, opcode][..], &operand.to_le_bytes()].concat();
    let (load_rax, store_rax, jump_to_rax) = (0xb8, 0xa3, [0xff, 0xe0]);
    let mut start = Vec::new();
    for (member, value) in (gofunc..).step_by(8).zip(own) {
        start.extend([instruction(load_rax, value), instruction(store_rax, member)].concat());
    }
    start.extend(instruction(load_rax, word(ENTRY_IN_HEADER)).into_iter().chain(jump_to_rax));

    let never_called = address("runtime.printpanics");
    let mut put = |offset: usize, new: &[u8]| bytes[offset..][..new.len()].copy_from_slice(new);
    put(offset(gofunc), &words(own).map(u64::to_le_bytes).concat());
    put(offset(never_called), &start);
    put(ENTRY_IN_HEADER, &never_called.to_le_bytes());
    scratch.shell(&format!("cp app {name}")).write(name, bytes);
}

#[test]
fn inlined_go_frames_are_found_wherever_the_runtime_keeps_them_or_their_absence_is_reported() {
    let scratch = Scratch::default();
    let Some(go) = recent_go(&scratch) else { return };
    scratch.build(&format!("{go} build -o app"), "hot.go");
    let record = |name: &str| {
        let (profile, finished) = scratch.record(&format!("-- ./{name}"));
        assert!(profile.count("main.main;main.large") > 50, "{profile}");
        (profile.count("main.large;main.mix"), finished.stderr.contains("unknown layout"))
    };
    // Go 1.27 has it three words later.
    with_module_data(&scratch, "moved", |[gofunc, a, b, c]| [a, b, c, gofunc]);
    with_module_data(&scratch, "hidden", |[gofunc, a, b, c]| [gofunc + 2, a, b, c]);
    for name in ["app", "moved"] {
        let (inlined, is_reported) = record(name);
        assert!(inlined > 20 && !is_reported, "{name}: {inlined}, {is_reported}");
    }
    assert_eq!(record("hidden"), (0, true));
}

#[test]
fn go_builds_with_a_recorded_or_a_stored_profile_and_inlines_the_hot_call() {
    let scratch = Scratch::default();
    let Some(go) = recent_go(&scratch) else { return };
    scratch.write("hot.go", std::fs::read(workload("hot.go")).unwrap());
    let inlines = |profile: &str| {
        // Only this package is compiled with the profile, which saves rebuilding the runtime.
        let flags = if profile.is_empty() { "".into() } else { format!("-pgoprofile={profile}") };
        let mut build = scratch.run(&format!("{go} build -o app"));
        let said = build.arg(format!("-gcflags=-m {flags}")).arg("hot.go").finish().ok().stderr;
        said.contains("inlining call to large")
    };
    assert!(!inlines(""));
    scratch.record("-o recorded.pprof -o recorded.profcap -- ./app");
    scratch.run("profctl export -i recorded.profcap -o captured.pprof").finish().ok();
    scratch.run("profctl export -i recorded.pprof -o copied.pprof").finish().ok();

    let program = scratch.run("./app forever").start();
    let scope = format!("--pid {}", program.pid());
    let agent = Agent::start(&scratch, "frequency: 999", &scope);
    agent.wait_for_samples(300);
    agent.stop();
    drop(program);
    // The next agent has those samples only from the disk.
    let idle = scratch.run("sleep 600").start();
    let _agent = Agent::start(&scratch, "", &format!("--pid {}", idle.pid()));
    scratch.run("profctl export --since 5m -o stored.pprof").finish().ok();

    let source = scratch.read("hot.go");
    for profile in ["recorded.pprof", "captured.pprof", "copied.pprof", "stored.pprof"] {
        let raw = scratch.run(&format!("{go} tool pprof -raw {profile}")).text();
        for function in ["mix", "large", "main"] {
            let declares = |line: &str| line.starts_with(&format!("func {function}("));
            let start = format!(" s={}", source.lines().position(declares).unwrap() + 1);
            let name = format!(" main.{function} ");
            let mut lines = raw.lines().filter(|line| line.contains(&name)).peekable();
            assert!(
                lines.peek().is_some()
                    && lines.all(|line| line.trim_end_matches("()").ends_with(&start)),
                "{profile}: {function} starts at{start}\n{raw}"
            );
        }
        assert!(inlines(profile), "{profile}");
    }
}

#[test]
fn python_frames_are_those_of_its_own_traceback() {
    for python in
        (12..=14).filter_map(|minor| optional_tool(&format!("python3.{minor}/bin/python3")))
    {
        let scratch = Scratch::default();
        let line =
            format!("-o out.pprof -- {} {}", python.display(), workload("shims.py").display());
        let printed = scratch.record(&line).1.stdout;
        let callers = |sample: &pprof::Sample| {
            let frames = sample.names.iter().zip(&sample.places);
            let callers = frames.skip(sample.names.iter().position(|name| name == "spin")? + 1);
            let in_python = callers.filter_map(|(name, place)| {
                let (file, line) = place.rsplit_once(':')?;
                let is_native =
                    file.is_empty() || [".c", ".h", ".S"].iter().any(|end| file.ends_with(end));
                (!is_native).then(|| format!("{name}:{line}"))
            });
            Some(Vec::from_iter(in_python).join(" "))
        };
        let samples = pprof::read(scratch.path("out.pprof"));
        assert_eq!(
            BTreeSet::from_iter(samples.iter().filter_map(callers)),
            BTreeSet::from_iter(printed.lines().map(String::from)),
            "{}",
            python.display()
        );
    }
}

#[test]
fn split_dwarf_is_reported_as_a_limit_and_whole_dwarf_is_not() {
    for flags in ["", "-gsplit-dwarf", "-gsplit-dwarf -gdwarf-4", "-gsplit-dwarf -gz"] {
        let scratch = Scratch::default();
        scratch.build(&format!("gcc -g {flags} -o app"), "split.c");
        let (profile, finished) = scratch.record("-- ./app 0.2");
        profile.assert_whole("three", "main;three");
        let notes = finished.stderr.matches("app: it has split DWARF").count();
        let expected = if flags.is_empty() { (true, 0) } else { (false, 1) };
        assert_eq!((profile.count("inlined") > 0, notes), expected, "{flags}: {finished:?}");
    }
}
