//! Running commands, and ending the ones that a test started.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

#[derive(Clone, Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(&self) -> Self {
        assert_eq!(self.status, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.clone()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    /// From an object a line.
    #[track_caller]
    pub fn events(&self) -> Vec<serde_json::Value> {
        self.ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The last line must give a cause that holds `cause`, and then a remedy.
    #[track_caller]
    pub fn assert_refused(&self, status: i32, cause: &str) {
        let line = self.stderr.lines().last().unwrap_or_default();
        let is_clear = line.starts_with("prof")
            && line.split_once(cause).is_some_and(|(_, rest)| rest.contains("; "));
        assert!(
            self.status == Some(status) && is_clear,
            "expected status {status} and {cause:?}: {self:?}"
        );
    }
}

pub trait Run {
    fn finish(&mut self) -> Finished;
    fn start(&mut self) -> Running;

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn text(&mut self) -> String {
        self.finish().ok().stdout
    }
}

impl Run for Command {
    fn finish(&mut self) -> Finished {
        let output = self
            .output()
            .unwrap_or_else(|error| panic!("cannot run {self:?}: {error}; run `make test`"));
        let text = |bytes| String::from_utf8(bytes).expect("the output is UTF-8");
        Finished {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    fn start(&mut self) -> Running {
        let child = self.process_group(0).stdin(Stdio::piped()).spawn();
        Running(
            child.unwrap_or_else(|error| panic!("cannot run {self:?}: {error}; run `make test`")),
        )
    }
}

/// Its process group is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Reads its piped standard error up to a line that holds `text`.
    pub fn wait_for_message(&mut self, text: &str) {
        // A buffer of one byte takes nothing that comes after the line.
        let lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        let mut seen = Vec::new();
        let found = lines
            .map_while(Result::ok)
            .inspect(|line| seen.push(line.clone()))
            .any(|line| line.contains(text));
        assert!(found, "it ended without saying {text:?}: {seen:?}");
    }

    /// What was not piped reads as empty.
    pub fn wait(&mut self) -> Finished {
        fn rest(pipe: Option<impl Read>) -> String {
            pipe.map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default()
        }
        let (stdout, stderr) = (rest(self.0.stdout.take()), rest(self.0.stderr.take()));
        Finished { status: self.0.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's.
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
            let _ = self.0.wait();
        }
    }
}
