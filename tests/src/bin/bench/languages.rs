//! How well Java, Node.js, PHP and Ruby are read, on programs that others wrote and beside their own profilers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use system_tests::folded::Folded;
use system_tests::languages::{CHURNS, Language, named_after_copies};
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::{optional_tool, pprof, project};

use crate::whole::is_whole;

/// A program has run for this long when the profiler starts.
const HEAD_START: Duration = Duration::from_secs(2);

/// It compiles the JDK's own compiler.
fn javac(scratch: &Scratch, flags: &str) -> String {
    let home = optional_tool("java25/lib/jvm").unwrap().display().to_string();
    scratch
        .shell(&format!("unzip -qo {home}/lib/src.zip 'java.compiler/*' 'jdk.compiler/*' -d src"));
    format!(
        "{home}/bin/javac {flags} -nowarn -d classes --module-source-path src -m java.compiler,jdk.compiler"
    )
}

/// It checks its own source.
fn tsc(flags: &str) -> String {
    let library = project().join("target/tools/node_modules/typescript/lib").display().to_string();
    format!(
        "node {flags} {library}/tsc.js --noEmit --allowJs --checkJs --target es2022 {library}/_tsc.js"
    )
}

/// It checks its own source and TypeScript's.
fn eslint(scratch: &Scratch) -> String {
    let modules = project().join("target/tools/node_modules").display().to_string();
    let config = project().join("scripts/eslint.json").display().to_string();
    scratch
        .shell(&format!("cp -r {modules}/eslint/lib js; cp {modules}/typescript/lib/_tsc.js js"));
    format!("{modules}/.bin/eslint --no-eslintrc --no-inline-config -c {config} js")
}

fn composer(scratch: &Scratch) -> String {
    scratch.shell(
        "mkdir php; for copy in $(seq 60); do cp -rL /usr/share/php/Composer php/$copy; done",
    );
    scratch.write("composer.json", r#"{"autoload": {"classmap": ["php"]}}"#);
    "env COMPOSER_ALLOW_SUPERUSER=1 COMPOSER_HOME=home composer -q dump-autoload".into()
}

fn start(scratch: &Scratch, line: &str) -> Running {
    scratch.run(line).stdout(Stdio::null()).stderr(Stdio::null()).start()
}

pub fn named() {
    let scratch = Scratch::default();
    println!("{:12} Samples   Whole   Whole and named   Below its entry", "");
    for (name, line, entry) in [
        ("javac", javac(&scratch, ""), "com.sun.tools.javac.Main.main"),
        ("tsc", tsc(""), "executeCommandLine"),
        ("ESLint", eslint(&scratch), "lintFiles"),
        (
            "RuboCop",
            "rubocop --cache false --force-default-config /usr/lib/ruby/3.1.0".into(),
            "execute_runner",
        ),
        ("Composer", composer(&scratch), "{main} composer"),
        ("phpcs", "phpcs -q --standard=PSR12 php".into(), "{main} phpcs"),
    ] {
        let program = start(&scratch, &line);
        std::thread::sleep(HEAD_START);
        let profile = scratch.record(&format!("-d 10 -p {}", program.pid())).0;
        let whole = profile.filter(is_whole);
        let named = whole.without("[unknown]");
        let [whole, named, below] = [&whole, &named, &named.with(entry)]
            .map(|part| 100.0 * part.total() as f64 / profile.total() as f64);
        println!("{name:12}{:8}{whole:7.2}%{named:17.2}%{below:17.2}%", profile.total());
    }
}

/// By function, the samples in which it is the innermost one of its language.
type SelfTimes = BTreeMap<String, f64>;

pub fn self_times(samples: impl Iterator<Item = (String, f64)>) -> SelfTimes {
    let mut times = SelfTimes::new();
    samples.for_each(|(function, count)| *times.entry(function).or_default() += count);
    times
}

/// Runs the program to its end, and returns our times for the functions from files with this ending.
fn ours(scratch: &Scratch, line: &str, ending: &str) -> SelfTimes {
    scratch.run(&format!("profctl record -o out.pprof -- {line}")).finish();
    self_times(pprof::read(scratch.path("out.pprof")).into_iter().filter_map(|sample| {
        let innermost = sample.places.iter().position(|place| place.contains(ending))?;
        Some((sample.names[innermost].clone(), sample.count as f64))
    }))
}

pub fn compare(peer: &str, ours: &SelfTimes, theirs: &SelfTimes) {
    let share = |times: &SelfTimes, name| {
        100.0 * times.get(name).unwrap_or(&0.0) / times.values().sum::<f64>()
    };
    let mut hottest = Vec::from_iter(theirs.keys());
    hottest.sort_by(|first, second| theirs[*second].total_cmp(&theirs[*first]));
    println!("  Ours  {peer}, in percent");
    for name in hottest.into_iter().take(10) {
        println!("{:6.2}{:6.2}  {name}", share(ours, name), share(theirs, name));
    }
    let gap = |name| (share(ours, name) - share(theirs, name)).abs();
    let furthest =
        ours.keys().chain(theirs.keys()).max_by(|a, b| gap(a).total_cmp(&gap(b))).unwrap();
    println!(
        "The largest difference of any function is {:.2} points, for {furthest}.",
        gap(furthest)
    );
}

/// Both profilers sample the same process at the same time.
pub fn peers() {
    let scratch = Scratch::default();
    let library = project().join("target/tools/async-profiler/linux-x64/libasyncProfiler.so");
    let agent = format!(
        "-J-agentpath:{}=start,event=ctimer,interval=1ms,cstack=no,dot,ann,file=peer.collapsed",
        library.display()
    );
    let in_java = ours(&scratch, &javac(&scratch, &agent), ".java:");
    let theirs = Folded::parse(&scratch.read("peer.collapsed")).0.into_iter().filter_map(
        |(stack, count)| {
            // It marks Java frames with their tier.
            Some((
                stack
                    .iter()
                    .rev()
                    .find_map(|name| name.rsplit_once("_[").filter(|(_, tier)| *tier != "k]"))?
                    .0
                    .into(),
                count as f64,
            ))
        },
    );
    compare("async-profiler", &in_java, &self_times(theirs));

    // The largest difference is in the function that exits, where the peer writes its own profile.
    let in_node = ours(&scratch, &tsc("--cpu-prof --cpu-prof-name peer.json"), "tsc.js:");
    let profile: serde_json::Value = serde_json::from_str(&scratch.read("peer.json")).unwrap();
    let theirs = profile["nodes"].as_array().unwrap().iter().filter_map(|node| {
        let frame = Some(&node["callFrame"])
            .filter(|frame| frame["url"].as_str().unwrap().ends_with("tsc.js"))?;
        let name = match frame["functionName"].as_str()? {
            "" => format!("(anonymous) _tsc.js:{}", frame["lineNumber"].as_i64()? + 1),
            name => name.into(),
        };
        Some((name, node["hitCount"].as_f64()?))
    });
    compare("node --cpu-prof", &in_node, &self_times(theirs));
}

/// Code is loaded, optimised, deoptimised and collected over and over.
pub fn churn() {
    for language in [Language::Java, Language::Node] {
        let scratch = language.scratch();
        let modes = |program: PathBuf| CHURNS.map(|mode| (program.clone(), mode));
        for (program, mode) in language.programs().into_iter().flat_map(modes) {
            let running = language.churn(&scratch, &program, mode);
            let profile = scratch.record(&format!("-F 9999 -d 15 -p {}", running.pid())).0;
            let (named, wrong) = named_after_copies(&profile);
            let [all, named, unknown] =
                [profile.total(), named.total(), profile.count("[unknown]")];
            println!(
                "    {mode:?}: {all} samples, {named} with a copy's name, {unknown} with an unknown frame, {} wrong\n{wrong}",
                wrong.total()
            );
        }
    }
}
