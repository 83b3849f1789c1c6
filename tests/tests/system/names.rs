//! Names: right whatever made the file, and never more than text.

use std::ffi::OsStr;

use system_tests::agent::Agent;
use system_tests::pprof;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

#[test]
fn every_way_of_linking_gives_the_same_names_and_stacks() {
    let ways = ["-pie", "-no-pie", "-static", "-static-pie"];
    let with_glibc = ["bfd", "lld"]
        .into_iter()
        .flat_map(|linker| ways.map(|way| format!("gcc -fuse-ld={linker} {way}")));
    for how in with_glibc.chain(["musl-gcc".into(), "musl-gcc -static".into()]) {
        println!("{how}");
        let scratch = Scratch::default();
        scratch.build(&format!("{how} -o stacks"), "stacks.c");
        for (case, path) in [
            ("sort", "main;sort;*;..;compare;spin"),
            ("thread", "worker;sort;..;compare;spin"),
            ("signal", "main;take_signal;interrupted;*;handler;spin"),
        ] {
            scratch.record(&format!("-- ./stacks {case} 0.15")).0.assert_whole("spin", path);
        }
    }
}

#[test]
fn a_function_with_no_symbol_does_not_take_its_neighbours_name() {
    let scratch = Scratch::with("loader");
    scratch.build("gcc -shared -fPIC -DSPINNER=hidden -DPADDING=8 -o named.so", "plugin.c");
    scratch.run("strip -o stripped.so named.so").finish().ok();
    let (profile, _) = scratch.record("-- ./loader 0.4 ./stripped.so");
    profile.assert_whole("stripped.so+0x*", "main;run;stripped.so+0x*");
    assert_eq!(profile.count("before"), 0, "{profile}");
    // The offset is one that other tools can name, given the symbols.
    let (stack, _) = profile.0.iter().max_by_key(|(_, count)| count).unwrap();
    let offset = stack.last().unwrap().strip_prefix("stripped.so+").unwrap();
    assert!(
        scratch.run(&format!("addr2line -f -e named.so {offset}")).text().starts_with("hidden\n")
    );
}

#[test]
fn awkward_names_are_exact_in_pprof_and_one_frame_each_in_folded_and_svg() {
    for (how, source, name) in [
        ("rustc -O -o names", "names.rs", "<[u8; 32] as names::T>::go"),
        ("g++ -o names", "names.cpp", "Functor::operator()() const"),
        (
            "g++ -o names",
            "names.cpp",
            "Functor::operator()() const::{lambda(double)#1}::operator()(double) const",
        ),
        ("go build -o names", "names.go", "main.(*T).Run"),
    ] {
        let scratch = Scratch::default();
        let (folded, _) = scratch.build(how, source).record("-o out.pprof -o out.svg -- ./names");
        let samples = pprof::read(scratch.path("out.pprof"));
        let exact = Vec::from_iter(
            samples.iter().filter(|sample| sample.names.iter().any(|found| found == name)),
        );
        let count: i64 = exact.iter().map(|sample| sample.count).sum();
        assert!(count > 20, "{name}:\n{folded}");

        let field = name.replace(';', ":");
        let frames_in_pprof: i64 =
            exact.iter().map(|sample| sample.count * sample.names.len() as i64).sum();
        let frames_in_folded: u64 = folded
            .with(&field)
            .0
            .iter()
            .map(|(stack, count)| count * (stack.len() as u64 - 1))
            .sum();
        assert_eq!(frames_in_folded, frames_in_pprof as u64, "{name}:\n{folded}");
        let title = format!("<title>{} (", field.replace('<', "&lt;").replace('>', "&gt;"));
        assert!(scratch.read("out.svg").contains(&title), "{title}");
    }
}

#[test]
fn hostile_thread_names_stay_text_everywhere() {
    let names = ["éééééééé", "<script>", "=1+1", "\x1b[2J\u{9b}31m", "a;b\nc 1"];
    let scratch = Scratch::with("threads");
    let program = scratch.command("./threads").args(names.map(OsStr::new)).start();
    let agent = Agent::start(&scratch, "frequency: 999", &format!("--pid {}", program.pid()));
    agent.wait_for_samples(1000);

    scratch.run("profctl export -o out.pprof").finish().ok();
    let comms = Vec::from_iter(
        pprof::read(scratch.path("out.pprof"))
            .into_iter()
            .map(|sample| sample.labels["comm"].clone()),
    );
    for name in ["ééééééé\u{fffd}"].iter().chain(&names[1..]) {
        assert!(comms.iter().any(|comm| comm == name), "{name:?} is not among {comms:?}");
    }
    let top = |format| scratch.run(&format!("profctl top --by thread --format {format}")).text();
    let svg = scratch.run("profctl export --format svg --threads -o -").text();
    for text in [
        top("table"),
        top("json"),
        top("csv"),
        svg.clone(),
        scratch.run("profctl export --format folded -o -").text(),
    ] {
        assert!(text.contains("=1+1") && !text.contains(['\x1b', '\u{9b}']), "{text}");
    }
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script>"));
    let csv = top("csv");
    let cells = Vec::from_iter(
        csv::Reader::from_reader(csv.as_bytes()).records().map(|row| row.unwrap()[0].to_string()),
    );
    assert!(cells.iter().any(|cell| cell.starts_with("'=1+1")), "{cells:?}");
    agent.folded("").assert_whole("a:b\\nc_1", "spin");
}
