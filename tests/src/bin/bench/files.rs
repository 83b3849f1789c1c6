//! Reading perf's files, beside the tools that people chain today.

use std::fs::File;
use std::io::BufReader;
use std::time::Instant;

use inferno::collapse::{Collapse, perf};
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{redis, wait_for};

use crate::series::alternate;

const RECORDING_BYTES: u64 = 200_000_000;

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// What `inferno-collapse-perf` does. This build of inferno has one thread.
pub fn collapse(text: impl std::io::Read) -> Vec<u8> {
    let mut folded = Vec::new();
    perf::Folder::default()
        .collapse(BufReader::with_capacity(128 << 10, text), &mut folded)
        .unwrap();
    folded
}

fn peak_mib(scratch: &Scratch, file: &str) -> f64 {
    let said = scratch
        .run(&format!("time -f %M profctl export -i {file} -o out.folded"))
        .finish()
        .ok()
        .stderr;
    said.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn run() {
    let scratch = Scratch::default();
    let server = redis::server(&scratch);
    let load = redis::load(&scratch);
    let mut perf = scratch
        .run(&format!(
            "perf record -q -N -e cpu-clock -F 4999 --call-graph dwarf -o perf.data -p {}",
            server.pid()
        ))
        .start();
    wait_for("200 MB", || {
        scratch.path("perf.data").metadata().ok().filter(|file| file.len() > RECORDING_BYTES)
    });
    perf.signal(nix::sys::signal::Signal::SIGINT);
    perf.wait();
    drop((load, server));

    let [ours, theirs, without_inlined] = alternate(9, |contender| {
        seconds(|| match contender {
            0 => drop(scratch.run("profctl export -i perf.data -o ours.svg").finish().ok()),
            _ => {
                let flag = if contender == 1 { "" } else { "--no-inline" };
                let mut script = scratch
                    .run(&format!("perf script -i perf.data {flag}"))
                    .stdout(std::process::Stdio::piped())
                    .start();
                let folded = collapse(script.0.stdout.take().unwrap());
                inferno::flamegraph::from_reader(
                    &mut Default::default(),
                    &folded[..],
                    File::create(scratch.path("theirs.svg")).unwrap(),
                )
                .unwrap();
            }
        })
    });
    let megabytes = |name| scratch.path(name).metadata().unwrap().len() / 1_000_000;
    println!(
        "Seconds from {} MB of perf.data to a flame graph: ours {ours}, perf and inferno {theirs}. Ratio: {:.3}",
        megabytes("perf.data"),
        ours.median() / theirs.median()
    );

    println!(
        "The same, with perf leaving out inlined frames, which ours has: {without_inlined}. Ratio: {:.3}",
        ours.median() / without_inlined.median()
    );

    scratch.shell("perf script -i perf.data --no-inline >once; for copy in $(seq 10); do cat once; done >tenfold");
    let [ours, theirs] = alternate(5, |contender| {
        seconds(|| match contender {
            0 => drop(scratch.run("profctl export -i tenfold -o out.folded").finish().ok()),
            _ => drop(collapse(File::open(scratch.path("tenfold")).unwrap())),
        })
    });
    println!(
        "Seconds to fold {} MB of perf script text: ours {ours}, inferno {theirs}. Ratio: {:.2}",
        megabytes("tenfold"),
        ours.median() / theirs.median()
    );
    let [data, once, tenfold] =
        ["perf.data", "once", "tenfold"].map(|file| peak_mib(&scratch, file));
    println!(
        "Peak MiB: {data:.0} for the perf.data, {once:.0} for its text, {tenfold:.0} for ten times that text"
    );
}
