//! Looking at a moment: captures, heat maps, diffs and the page.

use std::io::{Read, Write};
use std::net::TcpStream;

use system_tests::agent::Agent;
use system_tests::browser::{script, serve};
use system_tests::folded::Folded;
use system_tests::held::{held, release};
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{assert_near, pprof, project, wait_for};

/// `bursts.profcap` holds five seconds, in each of which one function runs from 400 to 500 ms.
fn bursts() -> Scratch {
    let scratch = Scratch::with("bursts");
    scratch.run("profctl record -d 5 -o bursts.profcap -o direct.folded -- ./bursts").finish();
    scratch
}

fn folded(scratch: &Scratch, selection: &str) -> Folded {
    Folded::parse(&scratch.run(&format!("profctl export --format folded -o - {selection}")).text())
}

#[test]
fn the_heat_map_shows_the_band_and_one_burst_is_mostly_its_function() {
    let scratch = bursts();
    assert_eq!(
        scratch.run("profctl export -i bursts.profcap --format folded -o -").text(),
        scratch.read("direct.folded")
    );
    let svg = scratch.run("profctl heatmap -i bursts.profcap -o -").text();
    let dark = svg.lines().filter_map(|line| {
        let (opacity, title) = line.split_once("opacity=\"")?.1.split_once("\"><title>")?;
        (opacity.parse::<f64>().ok()? > 0.6).then(|| title[..12].to_string())
    });
    let dark = Vec::from_iter(dark);
    assert!(
        dark.len() >= 12 && dark.iter().filter(|time| &time[8..10] != ".4").count() <= 1,
        "{dark:?}"
    );

    // The terminal's map has the same band, and its hint leads to one burst.
    let drawn = scratch.run("profctl heatmap -i bursts.profcap").text();
    let darkest = Vec::from_iter(drawn.lines().filter(|line| line.contains('█')));
    assert!(matches!(darkest[..], [line] if line.starts_with("400 ms")), "{drawn}");
    let hint = drawn.trim().trim_end_matches('.').split_once(" and --at ").unwrap().1;
    assert!(folded(&scratch, &format!("-i bursts.profcap --at {hint}")).share("burst") > 0.8);

    let second =
        &dark.chunk_by(|a, b| a[..8] == b[..8]).find(|cells| cells.len() >= 4).unwrap()[0][..8];
    let burst = folded(&scratch, &format!("-i bursts.profcap --at {second}.450 --window 100ms"));
    assert!(burst.total() > 50 && burst.share("main;burst") > 0.9, "{burst}");
    assert_eq!(
        folded(&scratch, &format!("-i bursts.profcap --since {second}.600 --until {second}.990"))
            .count("burst"),
        0
    );
    let top = scratch
        .run("profctl top -i bursts.profcap --since +1s --until +3.5s --format json")
        .finish()
        .json();
    assert_eq!(top["covered_ns"], 2_500_000_000u64);
    assert!(
        scratch
            .run("profctl top -i bursts.profcap --since 5m")
            .finish()
            .stderr
            .contains("there is data for only")
    );
}

#[test]
fn a_capture_from_the_agent_holds_samples_waits_and_slow_calls() {
    let scratch = Scratch::with("calls");
    let mut program = held(&scratch, "./calls stalls 1");
    let agent = Agent::start(
        &scratch,
        "slow_calls: [{functions: './calls:stalls', threshold: 50ms}]",
        &format!("--pid {}", program.pid()),
    );
    release(&mut program);
    wait_for("slow calls", || {
        (scratch.run("profctl slow").text().lines().count() > 20).then_some(())
    });
    scratch.run("profctl export -o incident.profcap").finish().ok();
    let top = scratch.run("profctl top -i incident.profcap --format json").finish().json();
    let range = format!(
        "--since {} --until {}",
        top["from"].as_str().unwrap(),
        top["until"].as_str().unwrap()
    );
    assert_eq!(
        scratch.run(&format!("profctl top {range} --format json")).finish().json()["rows"],
        top["rows"]
    );
    let calls = scratch.run(&format!("profctl slow --format json {range}")).text();
    agent.stop();
    assert_eq!(scratch.run("profctl slow --format json -i incident.profcap").text(), calls);
    folded(&scratch, "-i incident.profcap --kind off-cpu").assert_whole("stalls", "main;..;stalls");
}

#[test]
fn a_capture_of_version_1_still_opens_whole() {
    let (scratch, fixtures) = (Scratch::default(), project().join("tests/fixtures"));
    scratch.write("v1.profcap", std::fs::read(fixtures.join("v1.profcap")).unwrap());
    let commands = [
        "export --format folded -o -",
        "export --kind off-cpu --format folded -o -",
        "slow --format json",
    ];
    let text: String = commands
        .iter()
        .map(|command| scratch.run(&format!("profctl {command} -i v1.profcap")).text())
        .collect();
    assert_eq!(text, std::fs::read_to_string(fixtures.join("v1.expected")).unwrap());
}

#[test]
fn a_file_that_cannot_be_read_says_what_it_is() {
    let scratch = Scratch::default();
    let whole = std::fs::read(project().join("tests/fixtures/v1.profcap")).unwrap();
    scratch.write("whole", &whole);
    scratch.write("cut", &whole[..whole.len() - 30]);
    scratch.shell(r"touch empty; echo text >text; printf 'PROFCAP\n\2\0\0\0' | gzip >newer; echo kept >kept.profcap");
    scratch.shell(r"{ printf 'PROFCAP\n\1\0\0\0'; head -c 100000000 /dev/zero; } | gzip >bomb");
    for (file, cause) in [
        ("empty", "is empty"),
        ("text", "is of no known format"),
        ("cut", "is cut short"),
        ("newer", "version 2"),
        ("bomb", "is damaged"),
        ("none", "cannot read"),
    ] {
        scratch
            .run(&format!("profctl export -i {file} -o kept.profcap"))
            .finish()
            .assert_refused(1, cause);
    }
    assert_eq!(scratch.read("kept.profcap"), "kept\n");
    scratch
        .run("profctl export -i whole --format capture -o whole")
        .finish()
        .assert_refused(2, "is also the input");
    scratch
        .run("profctl diff whole whole -o whole")
        .finish()
        .assert_refused(2, "is also the input");
    scratch
        .run("profctl top -i whole --since +2s --until +1s")
        .finish()
        .assert_refused(2, "reversed");
}

#[test]
fn a_diff_ranks_what_changed_and_colours_it() {
    let scratch = Scratch::with("stacks");
    scratch.record("-o before.profcap -- ./stacks sort 0.3");
    scratch.write("after.sh", "./stacks sort 0.1; sleep 1; ./stacks clock 0.5");
    scratch.record("-o after.profcap -- sh after.sh");
    let diff = scratch.run("profctl diff before.profcap after.profcap --normalize none --sort total --format json -o diff.svg").finish().json();
    let change = |name: &str| {
        let row = diff["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        (row["after_total_ns"].as_f64().unwrap() - row["before_total_ns"].as_f64().unwrap()) / 1e9
    };
    assert_near("the new function", change("read_clock"), 0.55, 0.15);
    assert_near("the one that shrank", change("spin"), -0.22, 0.1);
    let svg = scratch.read("diff.svg");
    let fill = svg
        .split_once("<title>spin (")
        .unwrap()
        .1
        .split_once("fill=\"rgb(")
        .unwrap()
        .1
        .split(')')
        .next()
        .unwrap();
    assert!(fill.ends_with(",255") && !fill.starts_with("255"), "it is blue: {fill}");

    let ranges = scratch.run("profctl diff +0s..+0.5s +0.5s..+1.5s -i after.profcap").text();
    assert!(
        ranges.starts_with("Before: ")
            && ranges.contains("scaled by 2.000")
            && ranges.contains("gone  spin"),
        "{ranges}"
    );
}

#[test]
fn in_a_browser_a_drag_on_the_heat_map_gives_that_ranges_flame_graph() {
    let scratch = bursts();
    let (_server, url) = serve(&scratch, "-i bursts.profcap");
    let seen = script(&scratch, "browse.js").arg(url).finish().json();
    let number = |key: &str| seen[key].as_f64().unwrap();
    assert!(
        number("whole") < 70.0
            && number("dragged") > 85.0
            && number("reloaded") == number("dragged")
            && number("zoomed") == 100.0,
        "{seen}"
    );
    assert!(seen["topRow"] == "burst" && seen["errors"].as_array().unwrap().is_empty(), "{seen}");
    let text = |key: &str| seen[key].as_str().unwrap();
    assert!(
        text("compared").starts_with('+')
            && text("compared").ends_with("burst")
            && text("searched").ends_with("% matches"),
        "{seen}"
    );
    assert!(["burst", "background"].contains(&text("inverted")), "{seen}");
    assert!(
        pprof::read(scratch.path("downloaded.pb.gz"))
            .iter()
            .any(|sample| sample.names[0] == "burst")
    );
}

#[test]
fn the_page_gives_the_agents_samples_only_with_its_token_and_under_its_own_host_name() {
    let scratch = Scratch::with("split");
    let program = scratch.run("./split").start();
    let agent = Agent::start(&scratch, "", &format!("--pid {}", program.pid()));
    agent.wait_for_samples(50);
    let (_server, url) = serve(&scratch, "");
    let (address, token) = url.trim_start_matches("http://").split_once("/#token=").unwrap();
    let get = |host: &str, token: &str| {
        let mut connection = TcpStream::connect(address).unwrap();
        write!(
            connection,
            "GET /api/profile HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n"
        )
        .unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        (response[9..12].to_string(), response.contains("three"))
    };
    assert_eq!(get(address, token), ("200".into(), true));
    assert_eq!(
        [get(address, ""), get(address, &token[1..]), get("profiles.example", token)],
        [("401".into(), false), ("401".into(), false), ("403".into(), false)]
    );
    scratch.run("profctl web --listen 0.0.0.0:0").finish().assert_refused(2, "is not on loopback");
}
