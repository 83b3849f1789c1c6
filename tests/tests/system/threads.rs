//! What each thread of a process is doing right now.

use serde_json::Value;
use system_tests::incidents::{ready, shop};
use system_tests::process::{Run, Running};
use system_tests::scratch::Scratch;
use system_tests::wait_for;

fn rows(scratch: &Scratch, program: &Running) -> Vec<Value> {
    let line = format!("profctl threads --format json --pid {}", program.pid());
    serde_json::from_value(scratch.run(&line).finish().json()["rows"].take()).unwrap()
}

fn switches(program: &Running) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", program.pid())).unwrap().flatten();
    let statuses = String::from_iter(
        tasks.map(|task| std::fs::read_to_string(task.path().join("status")).unwrap()),
    );
    statuses.lines().filter(|line| line.contains("ctxt_switches")).map(String::from).collect()
}

#[test]
fn both_sides_of_a_python_deadlock_are_shown_and_no_thread_is_disturbed() {
    let scratch = Scratch::default();
    let program = ready(&scratch, &shop("deadlock"));
    let mut last = Vec::new();
    let before = wait_for("the deadlock", || {
        Some(switches(&program)).filter(|now| std::mem::replace(&mut last, now.clone()) == *now)
    });
    let rows = rows(&scratch, &program);
    let seen = Vec::from_iter(
        rows.iter().map(|row| ["state", "function"].map(|key| row[key].as_str().unwrap())),
    );
    assert_eq!(seen, [["asleep", "<module>"], ["asleep", "restock"], ["asleep", "take_inventory"]]);
    assert!(rows[1]["stack"].as_array().unwrap().contains(&"Thread.run".into()), "{}", rows[1]);
    assert_eq!(switches(&program), before);
}

#[test]
fn threads_with_one_stack_are_printed_together_and_a_running_one_has_its_python_frames() {
    let scratch = Scratch::with("service");
    let pollers = ready(&scratch, "./service pollers 20 1000");
    let text = scratch.run(&format!("profctl threads --pid {}", pollers.pid())).text();
    assert!(text.starts_with("service (") && text.contains(" more: asleep in poller\n"), "{text}");

    let script = "def count():\n  print(flush=True)\n  while True: pass\ncount()";
    scratch.write("count.py", script);
    let rows = rows(&scratch, &ready(&scratch, "/usr/bin/python3 count.py"));
    assert!(rows[0]["function"] == "count" && rows[0]["state"] != "asleep", "{rows:?}");
    scratch.run("profctl threads --pid 4194303").finish().assert_refused(1, "there is no process");
}
