//! perf script text, folded stacks and pprof as input, and perf script text and Firefox's format as output.

use std::collections::BTreeMap;

use serde_json::Value;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::query::{folded, perf_count, top};
use system_tests::scratch::Scratch;
use system_tests::{outside_recordings, pprof};

/// What is left of a name once both sides' tidying has been applied.
fn untidy(name: &str) -> String {
    let name =
        name.trim_end_matches("_[k]").trim_end_matches("_[j]").replace("(anonymous namespace)", "");
    if name.starts_with('[') || name.contains("+0x") {
        return "?".into();
    }
    let name = name.strip_prefix('L').unwrap_or(&name).split('(').next().unwrap();
    name.chars().filter(char::is_ascii_alphanumeric).collect()
}

#[test]
fn outside_perf_script_files_give_their_counts_and_the_stacks_that_came_with_them() {
    let Some(data) = outside_recordings("perf-script") else { return };
    let scratch = Scratch::default();
    for (name, samples) in [
        ("cycles-instructions-01", 333),
        ("dd-stacks-01", 11),
        ("funcab-pid-01", 228),
        ("iperf-stacks-pidtid-01", 201),
        ("java-faults-01", 23),
        ("java-stacks-02", 2),
        ("js-stacks-01", 2),
        ("rust-Yamakaky-dcpu", 58),
    ] {
        scratch.write("text", std::fs::read(data.join(format!("{name}.txt"))).unwrap());
        let said = scratch.run("profctl export -i text -o out.pprof").finish().ok().stderr;
        assert!(
            !said.contains("skipped") && top(&scratch, "-i text")["samples"] == samples,
            "{name}: {said}"
        );
        let (mut ours, mut theirs) = (BTreeMap::<Vec<String>, u64>::new(), BTreeMap::new());
        for sample in pprof::read(scratch.path("out.pprof")) {
            let stack = [&sample.labels["comm"]].into_iter().chain(sample.names.iter().rev());
            *ours.entry(stack.map(|name| untidy(name)).collect()).or_default() +=
                sample.weight as u64;
        }
        for (stack, weight) in
            Folded::parse(&std::fs::read_to_string(data.join(format!("{name}.folded"))).unwrap()).0
        {
            *theirs.entry(stack.iter().map(|name| untidy(name)).collect()).or_default() += weight;
        }
        assert_eq!(ours, theirs, "{name}");
    }
    scratch.write("text", std::fs::read(data.join("cycles-instructions-01.txt")).unwrap());
    assert_eq!(top(&scratch, "-i text --event cycles")["samples"], 111);
}

#[test]
fn perf_script_text_in_any_of_its_forms_has_every_sample_with_exact_names() {
    let scratch = Scratch::default();
    scratch
        .build("g++ -fno-omit-frame-pointer -o app", "comms.cpp")
        .shell("mkdir 'a b (c)'; mv app 'a b (c)'");
    scratch.shell("perf record -q -N -e cpu-clock -F 499 -g -o perf.data -- './a b (c)/app'");
    let samples = perf_count(&scratch, "perf.data");
    let names = |flags: &str| {
        Vec::from_iter(
            top(&scratch, flags)["rows"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["name"].as_str().unwrap().to_string()),
        )
    };
    for (script, has_comms) in [
        ("", true),
        ("-G", true),
        ("--header", true),
        ("--ns -F +pid", true),
        ("--no-demangle | c++filt", true),
        (r"| sed 's/$/\r/'", true),
        ("| head -c -2", true),
        ("| gzip", true),
        ("-F comm,tid,period,event,ip,sym,dso", true),
        ("-F comm,tid,ip,sym", true),
        ("-G -F comm,tid,ip,sym,dso", true),
        ("-F ip,sym", false),
        ("-G -F time,ip,sym", false),
        ("-G -F comm,tid,period,event,ip,sym", true),
        ("| expand", true),
    ] {
        scratch.shell(&format!("perf script -i perf.data {script} >text"));
        let finished = scratch.run("profctl top -i text --format json").finish();
        assert!(
            finished.json()["samples"] == samples && finished.stderr.is_empty(),
            "{script}: {samples} {finished:?}"
        );
        assert!(names("-i text")[0].starts_with("space::spin"), "{script}");
        let threads = names("-i text --by thread");
        let has =
            |comm: &str| threads.iter().any(|thread| thread.rsplit_once(" (").unwrap().0 == comm);
        assert!(
            !has_comms || ["[ET 0] 12 3", "#x", ""].into_iter().all(has),
            "{script}: {threads:?}"
        );
    }
    assert!(names("-i text --by file")[0].ends_with("/a b (c)/app"));
    let piped = format!(
        "perf script -i perf.data | {} top -i - --format json >piped",
        system_tests::built("profctl").display()
    );
    assert_eq!(
        serde_json::from_str::<Value>(&scratch.shell(&piped).read("piped")).unwrap()["samples"],
        samples
    );
}

#[test]
fn our_perf_script_text_gives_inferno_our_stacks_and_meets_flamescopes_patterns() {
    use inferno::collapse::{Collapse, perf};
    let scratch = Scratch::with("stacks");
    let program = scratch.run("./stacks zeros 600").start();
    scratch.record(&format!("-F 100 -d 2 --pid {} -o x.stacks.gz -o x.json.gz", program.pid()));
    let text = scratch.run("zcat x.stacks.gz").text();
    let (mut options, mut collapsed) = (perf::Options::default(), Vec::new());
    options.annotate_kernel = true;
    perf::Folder::from(options).collapse(text.as_bytes(), &mut collapsed).unwrap();
    let ours = Folded::parse(&scratch.read("out.folded"));
    assert!(ours.count("read_zeros;..;read_zero_[k]") > 10, "{ours}");
    assert_eq!(
        BTreeMap::from_iter(Folded::parse(str::from_utf8(&collapsed).unwrap()).0),
        BTreeMap::from_iter(ours.0.clone())
    );

    // FlameScope takes a line for a sample or a frame by these forms.
    let [sample, frame] = [r" +[0-9.]+: .+?:", r"^[\t ]*[0-9a-fA-F]+ .+ \(.*\)$"]
        .map(|form| regex::Regex::new(form).unwrap());
    let (samples, rest): (Vec<_>, Vec<_>) = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .partition(|line| sample.is_match(line));
    assert!(samples.len() as u64 == ours.total() && rest.iter().all(|line| frame.is_match(line)));

    let firefox: Value = serde_json::from_str(&scratch.run("zcat x.json.gz").text()).unwrap();
    let [thread] = &firefox["threads"].as_array().unwrap()[..] else { panic!("{firefox}") };
    assert!(thread["name"] == "stacks" && thread["samples"]["length"] == ours.total(), "{thread}");
    assert!(thread["stringArray"].as_array().unwrap().contains(&"read_zeros".into()));
}

#[test]
fn a_profile_from_go_is_read_with_the_totals_that_go_shows() {
    let scratch = Scratch::default();
    scratch.build("go build -o app", "profiles.go").run("./app").finish().ok();
    let theirs = scratch.run("go tool pprof -top -unit ms cpu.pprof").text();
    let ours = top(&scratch, "-i cpu.pprof");
    let hottest = theirs.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap().trim();
    let (name, millis) = (
        ours["rows"][0]["name"].as_str().unwrap(),
        ours["rows"][0]["self_ns"].as_u64().unwrap() / 1_000_000,
    );
    assert!(
        name == "main.spin" && hottest.starts_with(&format!("{millis}ms ")),
        "{ours}\n{theirs}"
    );
    let heap = top(&scratch, "-i heap.pprof --event alloc_space");
    assert!(
        heap["event"] == "alloc_space bytes"
            && heap["rows"][0]["self_period"].as_u64() >= Some(64 << 20),
        "{heap}"
    );
}

#[test]
fn odd_text_is_read_alike_and_bad_text_is_explained() {
    let scratch = Scratch::default();
    let clean = "app;main;f 3\napp;main;sys_read_[k] 4\n";
    scratch.write("odd", "\u{feff}# made by hand\r\n\r\napp;main;f 3 \r\napp;main;sys_read_[k]\t4");
    assert_eq!(folded(&scratch, "-i odd"), clean);
    scratch.write("partly", format!("{clean}no count\x1b[2J\nnor here\n{clean}"));
    let said = scratch.run("profctl top -i partly").finish().ok().stderr;
    assert!(said.contains("2 lines that were skipped, first line 3: no count\\u{1b}[2J"), "{said}");
    assert!(scratch.run("profctl diff odd partly").text().contains("x2.00"));

    scratch.run("profctl export -i odd -o whole.pprof").finish().ok();
    scratch.shell(r"head -c -20 whole.pprof >cut; zcat <whole.pprof | head -c -3 >cut.pb; iconv -t UTF-16 partly >wide; { cat partly; head -c 200m /dev/zero | tr '\0' '\n'; } | gzip >bomb");
    for (flags, cause) in [
        ("top -i cut", "is cut short"),
        ("top -i cut.pb", "cut short"),
        ("top -i wide", "UTF-16"),
        ("top -i bomb", "times its size"),
        ("top -i .", "is a directory"),
        ("top -i odd --since 5m", "has no times"),
        ("top -i odd --event cycles", "has no events"),
        ("export -i odd -o x.stacks", "no times"),
        ("heatmap -i odd -o x.svg", "no times"),
        ("branches -i odd", "has a branch stack"),
    ] {
        scratch.run(&format!("profctl {flags}")).finish().assert_refused(1, cause);
    }
}
