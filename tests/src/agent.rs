//! An agent that serves a test's own socket.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::folded::Folded;
use crate::process::{Run, Running};
use crate::scratch::Scratch;
use crate::wait_for;

pub struct Agent<'a> {
    scratch: &'a Scratch,
    pub process: Running,
}

impl<'a> Agent<'a> {
    /// Returns once it answers. `flags` must limit it to processes that the test started.
    pub fn start(scratch: &'a Scratch, config: &str, flags: &str) -> Self {
        Self::start_under("", scratch, config, flags)
    }

    /// `wrapper` is a command that runs another in its own place, as `setpriv` does.
    pub fn start_under(wrapper: &str, scratch: &'a Scratch, config: &str, flags: &str) -> Self {
        assert!(flags.contains("--pid") || flags.contains("--cgroup"));
        let directory = if config.contains("data_dir") { "" } else { "data_dir: data\n" };
        scratch.write("agent.yaml", format!("{directory}{config}"));
        let mut command = scratch.run(&format!(
            "{wrapper} profiler-agent --config agent.yaml --socket agent.sock {flags}"
        ));
        let mut process =
            command.stderr(std::fs::File::create(scratch.path("agent.log")).unwrap()).start();
        wait_for("the agent to answer", || {
            assert!(
                process.0.try_wait().unwrap().is_none(),
                "the agent ended: {}",
                scratch.read("agent.log")
            );
            (scratch.run("profctl status").finish().status == Some(0)).then_some(())
        });
        Self { scratch, process }
    }

    pub fn status(&self) -> Value {
        self.scratch.run("profctl status --format json").finish().json()
    }

    /// Returns the status once that many more samples have been reported.
    pub fn wait_for_samples(&self, more: u64) -> Value {
        let reported = |status: &Value| status["samples_reported"].as_u64().unwrap();
        let wanted = reported(&self.status()) + more;
        wait_for("samples", || Some(self.status()).filter(|status| reported(status) >= wanted))
    }

    /// Returns the status once all that was taken until now can be queried.
    pub fn wait_for_all_until_now(&self) -> Value {
        let now = jiff::Timestamp::now();
        let until =
            |status: &Value| status["history"]["tiers"]["samples"]["until"].as_str()?.parse().ok();
        wait_for("the last samples", || {
            Some(self.status()).filter(|status| until(status) > Some(now))
        })
    }

    /// Returns the first problem in the status that holds `text`, once there is one.
    pub fn wait_for_problem(&self, text: &str) -> String {
        wait_for(text, || self.problems().into_iter().find(|problem| problem.contains(text)))
    }

    pub fn problems(&self) -> Vec<String> {
        serde_json::from_value(self.status()["problems"].take()).unwrap_or_default()
    }

    pub fn folded(&self, selection: &str) -> Folded {
        Folded::parse(
            &self.scratch.run(&format!("profctl export --format folded -o - {selection}")).text(),
        )
    }

    /// The pids of its parser processes.
    pub fn workers(&self) -> Vec<String> {
        self.scratch
            .run(&format!("pgrep -P {} profiler-(names|unwind)", self.process.pid()))
            .finish()
            .stdout
            .lines()
            .map(String::from)
            .collect()
    }

    /// Ends it as systemd would, and returns its log.
    pub fn stop(mut self) -> String {
        self.process.signal(Signal::SIGTERM);
        let (status, log) = (self.process.wait().status, self.scratch.read("agent.log"));
        assert_eq!(status, Some(0), "{log}");
        log
    }
}

/// The share of the walks between two readings of the status that finished in BPF.
pub fn share_in_kernel(before: &Value, after: &Value) -> f64 {
    let walks = |key: &str| after[key].as_f64().unwrap() - before[key].as_f64().unwrap();
    walks("walks_in_kernel") / (walks("walks_in_kernel") + walks("walks_in_agent"))
}

/// A workload, and an agent that samples it.
pub fn busy<'a>(scratch: &'a Scratch, config: &str) -> (Running, Agent<'a>) {
    let program = scratch.build("gcc -o split", "split.c").run("./split").start();
    let agent = Agent::start(scratch, config, &format!("--pid {}", program.pid()));
    (program, agent)
}
