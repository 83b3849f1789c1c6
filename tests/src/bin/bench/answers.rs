//! Whether the tables for people agree with a truth that is not ours.

use std::collections::{BTreeMap, BTreeSet};

use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{optional_tool, servers};

use crate::languages::{compare, self_times};

/// Both profilers sample the same server at the same time.
pub fn uvicorn() {
    let (scratch, address) = (Scratch::default(), servers::free_address());
    scratch.write("orders_app.py", std::fs::read(workload("orders_app.py")).unwrap());
    let port = address.rsplit(':').next().unwrap();
    let server = format!(
        "/usr/bin/python3 -m uvicorn --lifespan off --log-level error --port {port} orders_app:app"
    );
    let _loaded = servers::http(&scratch, &address, &server);
    let pid = scratch.run("pgrep -n -f").arg(&server).text();
    let py_spy = optional_tool("py-spy/bin/py-spy").unwrap();
    let mut peer = scratch
        .run(&format!("{} record -f raw -F -r 200 -d 10 -o spy.folded -p {pid}", py_spy.display()))
        .start();
    let ours = scratch.record(&format!("--frames source -d 10 -p {pid}")).0;
    peer.wait();
    // py-spy has neither classes nor the same spelling of files.
    let leaf = |(stack, count): (Vec<String>, u64)| {
        Some((stack.last()?.split(' ').next()?.rsplit('.').next()?.to_string(), count as f64))
    };
    let [ours, theirs] = [ours, Folded::parse(&scratch.read("spy.folded"))]
        .map(|side| self_times(side.0.into_iter().filter_map(leaf)));
    compare("py-spy", &ours, &theirs);
}

const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";

/// Returns the name of each function by its start, from a second build that is checked to have the same functions.
fn functions_of_postgres(scratch: &Scratch) -> BTreeMap<u64, String> {
    let rebuilt = optional_tool("postgresql-symbols/postgres").unwrap().display().to_string();
    let [theirs, ours] = [POSTGRES, &rebuilt].map(|path| {
        let frames = scratch.run("readelf --debug-dump=frames,no-follow-links").arg(path).text();
        BTreeSet::from_iter(
            frames.lines().filter_map(|line| Some(line.split_once(" pc=")?.1.to_string())),
        )
    });
    // Only the empty function that `dtrace` generates may be described in one and not the other.
    let differing = theirs.symmetric_difference(&ours).count();
    assert!(theirs.len() > 10_000 && differing <= 1, "the second build has other functions");
    let symbols = scratch.run("nm --defined-only").arg(rebuilt).text();
    let function = |line: &str| {
        let (address, name) = line.split_once(" t ").or(line.split_once(" T "))?;
        Some((hex(address), name.to_string()))
    };
    symbols.lines().filter_map(function).collect()
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16).unwrap()
}

/// Prints our first 20 rows for `input` beside the shares that the symbols give to `addresses`. The shares
/// are of the time in the server's own file, which is all that its symbols name.
fn compare_rows(
    scratch: &Scratch,
    input: &str,
    functions: &BTreeMap<u64, String>,
    addresses: impl Iterator<Item = u64>,
) {
    let function = |address| functions.range(..=address).next_back().unwrap().1.clone();
    let theirs = self_times(addresses.map(|address| (function(address), 1.0)));
    let table = |by: &str| {
        let top = format!("profctl top -i {input} --format json --by {by}");
        let rows = scratch.run(&top).finish().json()["rows"].take();
        let row = |row: &serde_json::Value| {
            (row["name"].as_str().unwrap().to_string(), row["self_samples"].as_f64().unwrap())
        };
        Vec::from_iter(rows.as_array().unwrap().iter().map(row))
    };
    let our_total = table("file").iter().find(|(name, _)| name == POSTGRES).unwrap().1;
    let their_total: f64 = theirs.values().sum();
    let ours = table("function").into_iter().filter_map(|(row, count)| {
        let name = match row.strip_prefix("postgres+0x") {
            Some(start) => functions.get(&hex(start)).expect("a row starts where a function does"),
            None => functions.values().find(|name| **name == row)?,
        };
        Some((row, name, count))
    });
    println!("{our_total} and {their_total} samples\nStripped  Symbols  Deviations");
    let mut furthest = 0f64;
    for (row, name, count) in ours.take(20) {
        let [ours, theirs] = [count / our_total, theirs[name] / their_total];
        let variance = |share: f64, total: f64| share * (1.0 - share) / total;
        let deviations =
            (ours - theirs) / (variance(ours, our_total) + variance(theirs, their_total)).sqrt();
        furthest = furthest.max(deviations.abs());
        println!("{:8.2}{:9.2}{deviations:12.1}  {row:32}{name}", 100.0 * ours, 100.0 * theirs);
    }
    println!("The largest difference is {furthest:.1} standard deviations of the sampling error.");
}

/// Our rows for Debian's stripped PostgreSQL, beside bare addresses that the symbols of a second build name.
pub fn stripped_postgresql() {
    let scratch = Scratch::default();
    let functions = functions_of_postgres(&scratch);
    let loaded = servers::postgresql(&scratch);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let pids = scratch.run("pgrep -d , -P").arg(loaded.server.pid()).text();
    let record =
        |flags: &str| scratch.run(&format!("profctl record -d 30 -p {pids} {flags}")).start();
    for mut recorder in [record("-o first.profcap"), record("-F 1009 -o second.profcap")] {
        recorder.wait().ok();
    }
    let perf = format!("perf record -q -N -e cpu-clock -F 999 -o perf.data -p {pids} -- sleep 10");
    scratch.run(&perf).finish();

    let in_server = |line: &str| {
        let address = line.strip_suffix(&format!(" ({POSTGRES})"))?.split_whitespace().next();
        address.map(hex)
    };
    println!("Two recordings of the same 30 s:");
    let text = scratch.run("profctl export -i second.profcap --format perf-script -o -").text();
    let leaves =
        text.split("\n\n").filter_map(|sample| sample.lines().find(|line| line.starts_with('\t')));
    compare_rows(&scratch, "first.profcap", &functions, leaves.filter_map(in_server));

    println!("One recording by perf, which also gives the addresses:");
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", loaded.server.pid())).unwrap();
    let base = hex(maps.split('-').next().unwrap());
    let text = scratch.run("perf script -i perf.data -F ip,dso").text();
    let addresses = text.lines().filter_map(in_server).map(|address| address - base);
    compare_rows(&scratch, "perf.data", &functions, addresses);
}
