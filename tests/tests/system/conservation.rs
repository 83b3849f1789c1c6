//! What the agent reports adds up: by the kernel's accounting, by the workload's own clock, and
//! through to the disk.

use std::collections::BTreeMap;
use std::io::BufReader;

use flate2::read::GzDecoder;
use nix::sys::signal::Signal;
use profiler_model::formats::capture;
use profiler_model::formats::intake::Intake;
use profiler_model::{Kind, Sample};
use system_tests::agent::Agent;
use system_tests::guest::Guest;
use system_tests::held::release;
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::{Steal, built, wait_for};

const CONFIG: &str = "
data_dir: data
off_cpu: {threshold: 5ms, max_per_second: 100000}
slow_calls: [{functions: './naps:nap', threshold: 15ms, max_per_second: 50}]";
/// The two loops are out of scope. A second agent reads what the first one has stored.
const RUN: &str = "
mkfifo go
sh -c 'read line <go; for copy in 1 2 3 4 5 6; do ./naps work 5 & done; ./naps sleep 8 250 20; wait' >threads &
shell=$!
sh -c 'while :; do :; done' & loops=$!
sh -c 'while :; do :; done' & loops=\"$loops $!\"
trap 'kill $loops $agent' EXIT
export PROFCTL_AGENT=unix:agent.sock
start() {
    profiler-agent --config agent.yaml --socket agent.sock \"$@\" &
    agent=$!
    until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.2; done
}
start -F $hz --pid $shell --children 2>agent.log
echo >go; wait $shell; kill $loops; loops=; sleep 2
until profctl status --format csv | awk -F, '/^kinds.*taken/ {left += $2} /^kinds.*(reported|lost)/ {left -= $2} END {exit left != 0}'; do sleep 0.5; done
kill $agent; wait $agent
sleep 600 & loops=\"$loops $!\"
echo 'off_cpu: {enabled: false}' >agent.yaml
start --data-dir data --pid $! 2>/dev/null
profctl export --since 10m -o all.profcap
cat threads; echo @; cat agent.log; echo @; base64 all.profcap";

fn read_capture(scratch: &Scratch, name: &str) -> Vec<Sample> {
    let (file, mut samples) = (std::fs::File::open(scratch.path(name)).unwrap(), Vec::new());
    let mut sink = |block: profiler_model::Block| {
        samples.extend(block.samples);
        Ok(())
    };
    capture::read(&mut BufReader::new(GzDecoder::new(file)), &mut Intake::new(None, &mut sink))
        .unwrap();
    samples
}

fn has_frame(sample: &Sample, name: &str) -> bool {
    sample.stack.frames.iter().any(|frame| frame.names().any(|found| found == name))
}

fn seconds<'a>(samples: impl Iterator<Item = &'a Sample>) -> f64 {
    samples.map(|sample| sample.weight.nanos).sum::<u64>() as f64 / 1e9
}

/// Returns the CPU time that was sampled, and that which the kernel has charged. `may_not_sleep` allows
/// for an emulated CPU, which can stand still until a sleep is over before it has begun.
fn check(scratch: &Scratch, printed: &str, may_not_sleep: u64) -> [f64; 2] {
    let [threads, log, capture] = Vec::from_iter(printed.split("@\n")).try_into().unwrap();
    scratch.write("all.txt", capture);
    let samples = read_capture(scratch.shell("base64 -d all.txt >all.profcap"), "all.profcap");
    let threads = Vec::from_iter(threads.lines().map(|line| {
        <[f64; 4]>::try_from(Vec::from_iter(line.split(' ').map(|number| number.parse().unwrap())))
            .unwrap()
    }));
    assert_eq!(threads.len(), 14);

    let mut cpu = [0.0; 2];
    for [tid, life, cpu_seconds, gaps] in threads {
        let of_thread = |kind| {
            samples
                .iter()
                .filter(move |sample| (sample.kind, sample.labels.tid) == (kind, tid as u32))
        };
        let mut waits = Vec::from_iter(
            of_thread(Kind::OffCpu)
                .map(|wait| (wait.time.unwrap().minus(wait.weight.nanos), wait.time.unwrap())),
        );
        waits.sort();
        let overlap = waits.array_windows().find(|[first, second]| second.0 < first.1);
        assert!(overlap.is_none(), "two waits of thread {tid} overlap: {overlap:?}");
        // The thread's own clock runs only inside these two functions.
        let is_timed = |sample: &&Sample| {
            (has_frame(sample, "work") || has_frame(sample, "sleeper"))
                && !has_frame(sample, "printf")
        };
        let in_naps = seconds(of_thread(Kind::OffCpu).filter(|wait| has_frame(wait, "nap")));
        assert!(
            in_naps <= gaps + 0.001,
            "thread {tid} waited for {in_naps} s, and saw gaps of {gaps} s"
        );
        let timed = seconds(of_thread(Kind::OffCpu).chain(of_thread(Kind::Cpu)).filter(is_timed));
        assert!(timed <= 1.1 * life, "thread {tid} has {timed} s in a life of {life} s");
        cpu = [cpu[0] + seconds(of_thread(Kind::Cpu)), cpu[1] + cpu_seconds];
    }

    let totals = Kind::OF_AGENT.map(|kind| {
        let line = log.lines().find(|line| line.contains(&format!("kind=\"{}\"", kind.name())));
        let fields = BTreeMap::from_iter(
            line.expect(log).split(' ').filter_map(|field| field.split_once('=')),
        );
        let [taken, reported, lost] =
            ["taken", "reported", "lost"].map(|name| fields[name].parse::<u64>().unwrap());
        let stored: u64 = samples
            .iter()
            .filter(|sample| sample.kind == kind)
            .map(|sample| sample.weight.count)
            .sum();
        assert!(
            (reported > 100 || ![Kind::Cpu, Kind::OffCpu, Kind::Call].contains(&kind))
                && taken == reported + lost
                && stored == reported,
            "{stored} are stored: {line:?}"
        );
        lost
    });
    // Only the sleepers are threads of another process. A starved agent may cut their user stacks.
    let sleeps = samples.iter().filter(|wait| {
        wait.labels.tid != wait.labels.pid
            && has_frame(wait, "do_nanosleep")
            && has_frame(wait, "[asleep]")
    });
    let (sleeps, lost) = (sleeps.count() as u64, totals[Kind::OffCpu as usize]);
    assert!(
        sleeps <= 2000 && sleeps + lost + may_not_sleep >= 2000 && lost < 100,
        "{sleeps} of 2,000 sleeps, and {lost} lost"
    );
    cpu
}

#[test]
fn on_a_busy_host_cpu_time_and_waits_agree_with_the_workload_and_all_that_is_taken_is_accounted_for()
 {
    let (scratch, steal) = (Scratch::with("naps"), Steal::from_now());
    scratch.write("agent.yaml", CONFIG);
    let programs = built("profctl").parent().unwrap().display().to_string();
    let printed = scratch.run("sh -ec").arg(format!("PATH={programs}:$PATH hz=999{RUN}")).text();
    let [sampled, charged] = check(&scratch, &printed, 0);
    steal.assert_samples_within(0.08, (sampled * 999.0) as u64, charged);
}

fn adds_up_on(series: &str) {
    let scratch = Scratch::with("naps");
    let mut guest = Guest::new(&scratch, series);
    guest.program("naps").copy("naps", "/work/naps").write("/work/agent.yaml", CONFIG);
    let [sampled, charged] =
        check(&scratch, &guest.step("run", &format!("hz=199{RUN}")).run()["run"].ok().stdout, 10);
    // A guest also charges the time for which its emulated CPU stood still.
    assert!(
        (0.6..1.2).contains(&(sampled / charged)),
        "{sampled} s sampled, {charged} s of CPU time"
    );
}

#[test]
fn in_a_guest_with_linux_6_1_all_adds_up() {
    adds_up_on("6.1");
}

#[test]
fn in_a_guest_with_linux_6_12_all_adds_up() {
    adds_up_on("6.12");
}

fn busy_loops(scratch: &Scratch) -> [Running; 2] {
    [(); 2].map(|()| scratch.run("sh -c").arg("while :; do :; done").start())
}

#[test]
fn processes_that_start_beside_busy_loops_have_no_wait_that_they_did_not_see() {
    let scratch = Scratch::with("naps");
    let script = "read line; for copy in 1 2 3 4 5 6; do ./naps work 6 & done >threads; wait; echo >done; read line";
    let (mut shell, _loops) = (scratch.run("sh -c").arg(script).start(), busy_loops(&scratch));
    let agent = Agent::start(&scratch, "", &format!("--pid {} --children", shell.pid()));
    release(&mut shell);
    wait_for("the end", || scratch.path("done").exists().then_some(()));
    agent.wait_for_all_until_now();
    scratch.run("profctl export -o all.profcap").finish().ok();
    let samples = read_capture(&scratch, "all.profcap");
    for line in scratch.read("threads").lines() {
        let (tid, gaps) = (
            line.split(' ').next().unwrap().parse::<u32>().unwrap(),
            line.rsplit(' ').next().unwrap(),
        );
        let waits =
            samples.iter().filter(|sample| (sample.kind, sample.labels.tid) == (Kind::OffCpu, tid));
        // Nearly all of its gaps are naps, which are below the threshold.
        let waited = seconds(waits.filter(|wait| has_frame(wait, "work")));
        assert!(waited < gaps.parse::<f64>().unwrap() / 2.0, "{waited} s of long waits: {line}");
    }
}

#[test]
fn a_wait_that_spans_a_reload_keeps_its_length() {
    let scratch = Scratch::with("naps");
    let mut shell =
        scratch.run("sh -c").arg("read line; ./naps sleep 1 1 4000 >threads; read line").start();
    let agent = Agent::start(&scratch, "", &format!("--pid {} --children", shell.pid()));
    release(&mut shell);
    std::thread::sleep(std::time::Duration::from_secs(1));
    scratch.write("agent.yaml", "data_dir: data\nfrequency: 49");
    agent.process.signal(Signal::SIGHUP);
    let life: f64 = wait_for("its end", || scratch.read("threads").split(' ').nth(1)?.parse().ok());
    assert_eq!(agent.wait_for_all_until_now()["frequency_hz"], 49);
    let waited = agent.folded("--kind off-cpu").count("sleeper;nap") as f64 / 1e6;
    assert!((4.0..=life + 0.001).contains(&waited), "{waited} s of {life} s");
}
