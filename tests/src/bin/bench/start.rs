//! The time from starting the agent to its first sample.

use std::process::Stdio;

use nix::sys::signal::Signal;
use profiler_agent::config::Config;
use profiler_agent::history::History;
use profiler_model::time::UnixNanos;
use profiler_model::{Detail, Selection, Source};
use system_tests::process::Run;
use system_tests::scratch::Scratch;

use crate::series::Series;

pub fn run() {
    let scratch = Scratch::with("chain");
    let (program, mut milliseconds) = (scratch.run("./chain").start(), Series::default());
    for round in 0..11 {
        let flags = format!("--socket agent.sock --data-dir {round} --pid {}", program.pid());
        let mut command = scratch.run(&format!("profiler-agent --config /dev/null {flags}"));
        let started = UnixNanos::now();
        let mut agent = command.stderr(Stdio::piped()).start();
        agent.wait_for_message("sampling");
        std::thread::sleep(std::time::Duration::from_millis(300));
        agent.signal(Signal::SIGTERM);
        agent.wait().ok();

        let (history, _) =
            History::open(&scratch.path(round.to_string()), Config::default().retention()).unwrap();
        let mut times = Vec::new();
        let read = history.read(&Selection::default(), Detail::Times, &mut |block| {
            times.extend(block.samples.iter().filter_map(|sample| sample.time));
            Ok(())
        });
        read.unwrap();
        milliseconds.push(times.iter().min().unwrap().since(started) as f64 / 1e6);
    }
    println!(
        "Milliseconds from exec to the time of the first sample in the history: {milliseconds}"
    );
}
