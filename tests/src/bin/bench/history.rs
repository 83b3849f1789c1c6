//! What the history takes on disk, and how quickly it answers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use profiler_agent::config::Config;
use profiler_model::time::UnixNanos;
use serde_json::Value;
use system_tests::agent::Agent;
use system_tests::browser;
use system_tests::generated::{self, Random, SECOND};
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::{redis, wait_for};

use crate::series::{Series, alternate};

const DAY_SECONDS: u64 = 86_400;

fn bytes_on_disk(scratch: &Scratch, path: &str) -> f64 {
    scratch.run(&format!("du -sb {path}")).text().split('\t').next().unwrap().parse().unwrap()
}

pub fn disk() {
    let scratch = Scratch::default();
    let server = redis::server(&scratch);
    let _load = redis::load(&scratch);
    scratch.shell(&format!(
        "perf record -q -N -F 99 --call-graph dwarf -o perf.data -p {} -- sleep 10",
        server.pid()
    ));
    let perf = bytes_on_disk(&scratch, "perf.data")
        / scratch.run("perf script -i perf.data -G -F tid").text().lines().count() as f64;
    let flags = format!("--pid {}", server.pid());
    let agent = Agent::start(&scratch, "", &flags);
    sleep(Duration::from_mins(10));
    let samples = scratch.run("profctl top --since 1h --format json").finish().json()["samples"]
        .as_f64()
        .unwrap();
    let running = bytes_on_disk(&scratch, "data") / samples;
    agent.stop();
    // The next start adds the totals.
    let agent = Agent::start(&scratch, "", &flags);
    wait_for("the totals", || {
        agent.status()["history"]["tiers"]["hours"]["from"].as_str().map(drop)
    });
    agent.stop();
    let with_totals = bytes_on_disk(&scratch, "data") / samples;

    println!(
        "Bytes on disk for each of {samples} samples: {running:.1} while running, {with_totals:.1} with the totals; perf {perf:.0}. Ratio: {:.4}",
        running.max(with_totals) / perf
    );
}

fn serve<'a>(scratch: &'a Scratch, idle: &Running, end: UnixNanos) -> Agent<'a> {
    let agent = Agent::start(
        scratch,
        "history: {max_age: 14d, max_size: 100 GiB}",
        &format!("--pid {}", idle.pid()),
    );
    let tiers = wait_for("the last totals", || {
        let tiers = agent.status()["history"]["tiers"].take();
        tiers["hours"]["until"]
            .as_str()
            .is_some_and(|until| until >= &*end.to_string())
            .then_some(tiers)
    });
    let [samples, minutes, hours] =
        ["samples", "minutes", "hours"].map(|tier| tiers[tier]["bytes"].as_u64().unwrap() >> 20);
    println!("History: {samples} MiB of samples, {minutes} MiB of minutes, {hours} MiB of hours");
    agent
}

/// Copies a day's files, as if they were of that many days earlier.
fn copy_day(from: &Scratch, to: &Scratch, days_back: u64) {
    std::fs::create_dir_all(to.path("data")).unwrap();
    for entry in std::fs::read_dir(from.path("data")).unwrap().map(Result::unwrap) {
        let copy = to
            .path("data")
            .join(entry.file_name().to_str().unwrap().replace(".db", &format!("-{days_back}.db")));
        std::fs::copy(entry.path(), &copy).unwrap();
        let (nanos, numbers) = (days_back * DAY_SECONDS * SECOND, days_back * DAY_SECONDS);
        let times = ["from_ns", "until_ns", "waits_from_ns"]
            .map(|column| format!("{column} = {column} - {nanos}"))
            .join(", ");
        let script = format!(
            "PRAGMA journal_mode = OFF; UPDATE blocks SET number = number - {numbers}, {times}; UPDATE spans SET first = first - {numbers}, last = last - {numbers}, {times}"
        );
        rusqlite::Connection::open(copy).unwrap().execute_batch(&script).unwrap();
    }
}

fn status_mib(pid: &str, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// Milliseconds, and MiB: the client's peak and the agent's growth.
fn top(scratch: &Scratch, agent: &Agent, since: UnixNanos, seconds: u64) -> (f64, f64) {
    let pid = agent.process.pid();
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
    let (before, started) = (status_mib(&pid, "VmRSS:"), Instant::now());
    let until = since.plus(seconds * SECOND);
    let line =
        format!("time -f %M profctl top -n 30 --format json --since {since} --until {until}");
    let finished = scratch.run(&line).finish();
    let millis = started.elapsed().as_secs_f64() * 1e3;
    let top: Value = finished.json();
    assert!(top["samples"].as_u64().unwrap().abs_diff(seconds * 16 * 99) < 3, "{top}");
    (
        millis,
        finished.stderr.trim().parse::<f64>().unwrap() / 1024.0 + status_mib(&pid, "VmHWM:")
            - before,
    )
}

fn report(what: &str, rounds: usize, mut measure: impl FnMut() -> (f64, f64)) {
    let (mut times, mut memory) = (Series::default(), Series::default());
    for (millis, mib) in (0..rounds).map(|_| measure()) {
        times.push(millis);
        memory.push(mib);
    }
    println!(
        "top for {what}: milliseconds {times}, extra MiB in the client and the agent {memory}"
    );
}

fn any_minute(random: &mut Random, end: UnixNanos) -> UnixNanos {
    end.minus((60 + random.below(DAY_SECONDS - 60)) * SECOND)
}

fn last_whole_second() -> UnixNanos {
    UnixNanos(UnixNanos::now().0 / SECOND as i64 * SECOND as i64)
}

pub fn day() {
    let (scratches, end, mut random) =
        ([Scratch::default(), Scratch::default()], last_whole_second(), Random(2));
    let [one, ten] = &scratches;
    let idle = one.run("sleep 1d").start();
    generated::write(&one.path("data"), Config::default().retention(), end, DAY_SECONDS);
    let agent = serve(one, &idle, end);
    report("a minute", 41, || top(one, &agent, any_minute(&mut random, end), 60));
    // It starts and ends inside an hour, as a range that someone types does.
    report("the day", 7, || {
        top(one, &agent, end.minus((DAY_SECONDS - 1) * SECOND), DAY_SECONDS - 2)
    });
    agent.stop();

    // The agents' own seconds are left out of the copies.
    one.shell("rm $(ls -t data/samples-* | head -n 1)");
    (0..10).for_each(|days_back| copy_day(one, ten, days_back));
    one.shell("sync");
    let agents = [one, ten].map(|scratch| serve(scratch, &idle, end));
    // A minute costs more late in its file, so both get the same times of day.
    let mut randoms = [Random(3), Random(3)];
    let [one, ten] = alternate(61, |index| {
        let (minute, days_back) =
            (any_minute(&mut randoms[index], end), index as u64 * random.below(10));
        top(&scratches[index], &agents[index], minute.minus(days_back * DAY_SECONDS * SECOND), 60).0
    });
    println!(
        "Milliseconds for a minute: of ten days {ten}, of one day {one}. Ratio: {:.2}",
        ten.median() / one.median()
    );
}

fn time_page(scratch: &Scratch, what: &str, flags: &str, states: &[String]) {
    let (_server, url) = browser::serve(scratch, flags);
    let rounds = browser::script(scratch, "time-page.js").arg(url).args(states).finish().events();
    let [overview, flame, zoom] = ["overview", "flame", "zoom"].map(|part| {
        let mut series = Series::default();
        rounds.iter().for_each(|round| series.push(round[part].as_f64().unwrap()));
        series
    });
    println!(
        "The page for {what}, in milliseconds: the overview {overview}, the flame graph {flame}, a zoom in that {zoom}"
    );
}

pub fn views() {
    let (scratch, end, mut random) = (Scratch::default(), last_whole_second(), Random(2));
    let idle = scratch.run("sleep 1d").start();
    generated::write(&scratch.path("data"), Config::default().retention(), end, DAY_SECONDS);
    let _agent = serve(&scratch, &idle, end);
    let variants =
        ["", "--focus step_1$", "--by process", "--by unit", "--by file", "--by site", "--by line"];
    for (what, seconds, rounds) in [("a minute", 60, 11), ("the day", DAY_SECONDS - 2, 3)] {
        let since = if seconds == 60 {
            any_minute(&mut random, end)
        } else {
            end.minus((DAY_SECONDS - 1) * SECOND)
        };
        let times: [Series; 7] = alternate(rounds, |index| {
            let started = Instant::now();
            scratch
                .run(&format!(
                    "profctl top --since {since} --until {} {}",
                    since.plus(seconds * SECOND),
                    variants[index]
                ))
                .finish()
                .ok();
            started.elapsed().as_secs_f64() * 1e3
        });
        for (flags, series) in variants.iter().zip(&times) {
            println!(
                "top {flags:16} for {what}: milliseconds {series}, {:.2} of plain top's",
                series.median() / times[0].median()
            );
        }
    }
    let minute = |_| any_minute(&mut random, end).0 / 1_000_000;
    let minutes =
        Vec::from_iter((0..7).map(minute).map(|from| format!("view={from}-{}", from + 60_000)));
    time_page(&scratch, "the day", "", &vec![String::new(); 3]);
    time_page(&scratch, "a minute", "", &minutes);
    let folded = scratch.run("profctl export --since 1h --format folded -o -").text();
    let each_once = folded.lines().filter(|line| line.starts_with("service")).take(50_000);
    scratch.write("large.folded", Vec::from_iter(each_once).join("\n"));
    time_page(&scratch, "50,000 stacks", "-i large.folded", &vec![String::new(); 5]);
}
