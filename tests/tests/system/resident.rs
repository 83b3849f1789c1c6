//! The daemon's record of resident memory, against the kernel's own figure.

use nix::sys::signal::Signal;
use system_tests::agent::Agent;
use system_tests::browser::{script, serve};
use system_tests::cgroup::Cgroup;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{assert_near, wait_for};

#[test]
fn the_process_that_grew_comes_first_in_the_table_in_the_page_and_after_a_restart() {
    let (scratch, cgroup) = (Scratch::with("leaks"), Cgroup::default());
    // It locks its memory, because some hosts page out what is idle.
    let holder = "import ctypes; assert ctypes.CDLL(None).mlockall(3) == 0; held = b'x' * 300_000_000; input()";
    let steady = scratch.run("python3 -c").arg(holder).start();
    let _outside = scratch.run("python3 -c").arg("input()").start();
    let resident = |pid: &str| {
        1024.0 * scratch.run(&format!("ps -o rss= {pid}")).text().trim().parse::<f64>().unwrap()
    };
    wait_for("the steady process", || (resident(&steady.pid()) > 3e8).then_some(()));
    let growing = scratch.run("./leaks slow-server").start();
    [&steady, &growing].iter().for_each(|process| cgroup.adopt(&process.pid()));
    let flags = format!("--cgroup {}", cgroup.0.display());
    let agent = Agent::start(&scratch, "", &flags);
    let rows = || {
        let answer = scratch.run("profctl memory --format json").finish();
        (answer.status == Some(0)).then(|| answer.json()["rows"].take())
    };
    wait_for("growth", || {
        rows().filter(|rows| {
            rows[0]["growth_bytes"].as_i64() > Some(10 << 20) || resident(&growing.pid()) > 9e7
        })
    });
    growing.signal(Signal::SIGSTOP);
    let is_current = |rows: &serde_json::Value| {
        rows[0]["last_bytes"]
            .as_f64()
            .is_some_and(|bytes| (bytes - resident(&growing.pid())).abs() < 1e6)
    };
    wait_for("the last reading", || rows().filter(is_current));
    agent.stop();

    let _agent = Agent::start(&scratch, "", &flags);
    let rows = rows().unwrap();
    let pids = Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row["pid"].to_string()));
    assert_eq!(pids, [growing.pid(), steady.pid()]);
    assert_eq!(rows[0]["unit"], cgroup.unit());
    assert_near("the steady one's growth", rows[1]["growth_bytes"].as_f64().unwrap(), 0.0, 1e6);
    assert_near("its size", rows[1]["last_bytes"].as_f64().unwrap(), resident(&steady.pid()), 1e6);
    println!("{}", scratch.run("profctl memory").text());

    scratch.record("--memory -o a.profcap -- ./leaks server");
    let [(_first, of_agent), (_second, of_file)] =
        ["", "-i a.profcap"].map(|flags| serve(&scratch, flags));
    script(&scratch, "memory.js").args([of_agent, of_file]).text();
}
