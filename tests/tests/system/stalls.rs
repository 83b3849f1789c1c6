//! A stall is found with no hint, and is explained by no more than is known.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use system_tests::agent::Agent;
use system_tests::browser::{script, serve};
use system_tests::guest::Guest;
use system_tests::incidents::{self, ready, tell};
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::servers;

fn is_explained(name: &str) {
    is_explained_after(name, |_| ());
}

/// Another load on the machine can cause a stall of its own, so a wrong row earns one more run.
fn is_explained_after(name: &str, warm_up: impl Fn(&Agent)) {
    let scratch = Scratch::default();
    let mut incident = incidents::ALL.iter().find(|(known, _)| *known == name).unwrap().1(&scratch);
    let mut run = || {
        let _ = std::fs::remove_dir_all(scratch.path("history"));
        let agent = incident.watch(&scratch);
        warm_up(&agent);
        let healthy = incident.stalls(&scratch, "");
        let row = incident.strike(&scratch, &agent);
        row.and_then(|row| {
            if healthy.is_empty() {
                Ok(row)
            } else {
                Err(format!("while it was healthy: {healthy:?}"))
            }
        })
    };
    run().inspect_err(|error| println!("{error}")).or_else(|_| run()).unwrap();
}

#[test]
fn a_lock_whose_holder_runs_is_explained_beside_a_busy_neighbour() {
    is_explained("lock-beside-neighbour");
}

#[test]
fn a_lock_whose_holder_takes_short_naps_is_explained_beside_5000_pollers() {
    is_explained("lock-beside-pollers");
}

#[test]
fn a_row_lock_in_postgresql_is_traced_to_the_back_end_that_held_it() {
    is_explained("postgresql");
}

#[test]
fn keys_in_redis_is_a_busy_stall() {
    is_explained("redis");
}

#[test]
fn a_sleep_in_an_asyncio_server_is_a_stall() {
    // This loop is never idle, so only a sample in `epoll_wait` shows what it is. One in 100 is there.
    is_explained_after("asyncio", |agent| drop(agent.wait_for_samples(700)));
}

#[test]
fn python_threads_behind_a_c_call_wait_for_its_thread() {
    is_explained("gil");
}

#[test]
fn a_cpu_quota_is_told_from_a_neighbour() {
    is_explained("quota");
    is_explained("neighbour");
}

fn stalls(scratch: &Scratch, flags: &str) -> Value {
    scratch.run(&format!("profctl stalls --format json {flags}")).finish().json()
}

/// Returns a pool of threads, and an agent that has seen one stall of it.
fn after_one_stall<'a>(scratch: &'a Scratch, config: &str) -> (Running, Agent<'a>) {
    let mut pool = ready(scratch, "./service pool 40 0.3");
    let agent = Agent::start(scratch, config, &format!("--pid {}", pool.pid()));
    sleep(Duration::from_secs(1));
    agent.wait_for_all_until_now();
    let none = scratch.run("profctl stalls").finish().ok();
    assert!(none.stdout.is_empty() && none.stderr.contains("No stalls"), "{none:?}");
    tell(&mut pool, "sleep");
    sleep(Duration::from_millis(100));
    agent.wait_for_all_until_now();
    (pool, agent)
}

#[test]
fn one_stall_is_the_same_in_the_table_the_api_the_metrics_a_capture_and_after_a_restart() {
    let (scratch, address) = (Scratch::with("service"), servers::free_address());
    let (pool, agent) = after_one_stall(&scratch, &format!("http: {address}"));
    let table = scratch.run("profctl stalls --stacks").text();
    assert!(table.lines().nth(1).unwrap().contains("look_up_price  lock: held up by service in update_prices, which slept in download_prices"), "{table}");
    let rows = stalls(&scratch, "")["rows"].take();
    // An order comes every 25 ms, and those of the last 50 ms wait for less than the threshold.
    assert!((12..=24).contains(&rows[0]["tids"].as_array().unwrap().len()), "{rows}");
    assert_eq!(stalls(&scratch, "--min 2s")["rows"], Value::Array(Vec::new()));

    let list = scratch
        .run("grpcurl -plaintext -unix agent.sock profiler.v1.Profiler/ListStalls")
        .finish()
        .json();
    assert_eq!(
        (&list["rows"][0]["why"], list["rows"][0]["cause"].as_str()),
        (&rows[0]["why"], Some("CAUSE_LOCK"))
    );
    let metrics = scratch.run(&format!("curl -sf --noproxy * http://{address}/metrics")).text();
    assert!(
        metrics.contains("profiler_stalls_total{cause=\"lock\"} 1\n")
            && metrics.contains("profiler_stalls_total{cause=\"disk\"} 0\n"),
        "{metrics}"
    );
    let sites = scratch.run("profctl top --kind off-cpu --by site --format json").finish().json();
    let site = sites["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == "look_up_price")
        .unwrap();
    assert_eq!(site["longest_time"], rows[0]["time"]);

    scratch.run("profctl export -o incident.profcap").finish().ok();
    agent.stop();
    let _agent =
        Agent::start(&scratch, "off_cpu: {enabled: false}", &format!("--pid {}", pool.pid()));
    for source in ["", "-i incident.profcap"] {
        assert_eq!(stalls(&scratch, source)["rows"], rows);
    }
}

#[test]
fn in_a_browser_a_stall_is_listed_and_tells_its_story() {
    let scratch = Scratch::with("service");
    let _running = after_one_stall(&scratch, "");
    let (_server, url) = serve(&scratch, "");
    let seen = script(&scratch, "story.js").arg(url).finish().json();
    let threads = stalls(&scratch, "")["rows"][0]["tids"].as_array().unwrap().len() as u64;
    assert!(
        seen["held"] == threads
            && seen["lanes"].as_u64() > Some(threads)
            && seen["wakeUps"].as_u64() > Some(threads / 2),
        "{seen}"
    );
    assert_eq!(
        seen["functions"],
        serde_json::json!(["look_up_price", "download_prices", "update_prices"])
    );
    assert!(seen["errors"] == serde_json::json!([]) && seen["byMark"] == true, "{seen}");
}

#[test]
fn a_chain_is_followed_into_another_process_whose_stack_is_kept_only_if_it_is_in_scope() {
    let scratch = Scratch::with("service");
    let mut client = ready(&scratch, "./service client");
    let pid = client.pid();
    let mut row_with = |flags: &str| {
        let _ = std::fs::remove_dir_all(scratch.path("data"));
        let agent = Agent::start(&scratch, "", &format!("--pid {pid} {flags}"));
        sleep(Duration::from_secs(2));
        tell(&mut client, "sleep");
        sleep(Duration::from_millis(100));
        agent.wait_for_all_until_now();
        scratch.run("profctl export -o all.profcap").finish().ok();
        stalls(&scratch, &format!("--pid {pid}"))["rows"][0].take()
    };
    let row = row_with("--children");
    assert_eq!(
        [&row["cause"], &row["function"], &row["culprit"]["function"]],
        ["network", "ask_for_price", "update_prices"],
        "{row}"
    );
    assert_ne!(row["culprit"]["pid"], row["pid"]);

    let row = row_with("");
    assert!(
        row["culprit"]["comm"] == "answerer"
            && row["why"].as_str().unwrap().ends_with("out of scope"),
        "{row}"
    );
    let capture = scratch.run("zcat -f all.profcap").output().unwrap().stdout;
    assert!(!String::from_utf8_lossy(&capture).contains("look_up_price"));
}

#[test]
fn a_thread_that_signals_the_waiters_is_not_taken_for_the_holder() {
    let scratch = Scratch::with("service");
    let mut pool = ready(&scratch, "./service pool 40 0.3");
    let agent = Agent::start(&scratch, "", &format!("--pid {}", pool.pid()));
    sleep(Duration::from_secs(1));
    tell(&mut pool, "interrupted");
    sleep(Duration::from_millis(100));
    agent.wait_for_all_until_now();
    let rows = stalls(&scratch, "")["rows"].take();
    assert_eq!(rows[0]["culprit"]["function"], "update_prices", "{rows}");
    assert!(!rows.to_string().contains("bystander"), "{rows}");
}

#[test]
fn a_stall_of_pollers_is_found_although_their_polls_are_not_examined() {
    let scratch = Scratch::with("service");
    let mut pool = ready(&scratch, "./service pollers 300 60");
    let agent = Agent::start(&scratch, "", &format!("--pid {}", pool.pid()));
    sleep(Duration::from_secs(4));
    tell(&mut pool, "sleep");
    sleep(Duration::from_millis(100));
    agent.wait_for_all_until_now();
    let rows = stalls(&scratch, "")["rows"].take();
    assert_eq!(rows[0]["function"], "look_up_price", "{rows}");
    assert_eq!(rows[0]["tids"].as_array().unwrap().len(), 300);
    assert_eq!(rows[0]["culprit"]["function"], "update_prices", "{rows}");
}

#[test]
fn waits_over_the_allowance_are_said_to_be_dropped_with_their_process() {
    let scratch = Scratch::with("service");
    let (pool, _agent) = after_one_stall(&scratch, "off_cpu: {max_per_second: 1}");
    let finished = scratch.run("profctl stalls --format json").finish();
    assert!(
        finished.stderr.contains(&format!(" of service ({})", pool.pid()))
            && finished.json()["lost"].as_u64() > Some(5),
        "{finished:?}"
    );
}

#[test]
fn a_recording_has_stalls_in_its_capture_and_in_no_other_format() {
    let scratch = Scratch::with("service");
    let mut pool = ready(&scratch, "./service pool 40 0.3");
    let line =
        format!("profctl record --off-cpu -d 3 -o all.profcap -o all.stacks -p {}", pool.pid());
    let mut recorder = scratch.run(&line).stderr(Stdio::piped()).start();
    recorder.wait_for_message("Recording");
    tell(&mut pool, "cpu");
    recorder.wait().ok();
    let culprit = stalls(&scratch, "-i all.profcap")["rows"][0]["culprit"].take();
    assert_eq!(
        [&culprit["function"], &culprit["activity"]["cause"]],
        ["update_prices", "busy"],
        "{culprit}"
    );
    assert!(!scratch.read("all.stacks").contains(" stall: "));
}

const THROTTLED_DISK: &str = "
    insmod /modules/brd.ko
    echo +io +memory >/sys/fs/cgroup/cgroup.subtree_control
    group=/sys/fs/cgroup/journal.service; mkdir $group
    sh -c \"echo \\$\\$ >$group/cgroup.procs; exec service journal /dev/ram0\" &
    profiler-agent 2>agent.log &
    until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.2; done
    for run in $(seq $runs); do
        sleep 4; from=$(date +%s)
        echo '1:0 wbps=32768' >$group/io.max; sleep 1; echo '1:0 wbps=max' >$group/io.max
        sleep 4; echo $from $(profctl stalls --unit journal --since $((from - 3)) --format json)
    done";

fn a_throttled_fsync_is_explained_on(series: &str) {
    let scratch = Scratch::with("service");
    let runs = std::env::var("RUNS").unwrap_or("2".into());
    let mut guest = Guest::new(&scratch, series);
    let results = guest
        .program("service")
        .module("brd")
        .step("run", &format!("runs={runs}{THROTTLED_DISK}"))
        .run();
    let is_right = |line: &&str| {
        let (from, table) = line.split_once(' ').unwrap();
        let row = serde_json::from_str::<Value>(table).unwrap()["rows"][0].take();
        let began =
            row["time"].as_str().map(|time| time.parse::<jiff::Timestamp>().unwrap().as_second());
        began.is_some_and(|began| (0..=2).contains(&(began - from.parse::<i64>().unwrap())))
            && [&row["cause"], &row["function"]] == ["disk", "append_record"]
            && row["culprit"].is_null()
    };
    let printed = results["run"].ok().stdout;
    let (right, all) = (printed.lines().filter(is_right).count(), printed.lines().count());
    println!("right in {right} of {all} runs");
    assert!(right > 0 && right + 1 >= all, "{printed}");
}

#[test]
fn in_a_guest_with_linux_6_1_fsync_on_a_throttled_disk_is_a_stall() {
    a_throttled_fsync_is_explained_on("6.1");
}

#[test]
fn in_a_guest_with_linux_6_12_fsync_on_a_throttled_disk_is_a_stall() {
    a_throttled_fsync_is_explained_on("6.12");
}
