//! A directory for one test, and the commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::folded::Folded;
use crate::process::{Finished, Run};
use crate::{built, project};

pub struct Scratch(TempDir);

pub fn workload(name: &str) -> PathBuf {
    project().join("tests/workloads").join(name)
}

impl Default for Scratch {
    fn default() -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "this test loads BPF, and cannot run without root; run `make test`"
        );
        // Open to all, because some tests run commands as another user.
        Self(
            tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o755))
                .tempdir()
                .unwrap(),
        )
    }
}

impl Scratch {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_remove("SUDO_UID").env_remove("DEBUGINFOD_URLS");
        // No test may reach an agent that really serves this machine.
        command.env("PROFCTL_AGENT", format!("unix:{}", self.path("agent.sock").display()));
        command
    }

    /// A command line whose words hold no spaces. The product's programs are the ones just built.
    pub fn run(&self, line: &str) -> Command {
        let resolve = |word| {
            if ["profctl", "profiler-agent"].contains(&word) { built(word) } else { word.into() }
        };
        let mut words = line.split_whitespace().map(resolve);
        let mut command = self.command(words.next().unwrap());
        command.args(words);
        command
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> &Self {
        self.run("sh -ec").arg(script).finish().ok();
        self
    }

    /// Like [`Self::run`], as a user with no privileges, who may not be able to reach the build directory.
    pub fn run_as(&self, user: u32, group: u32, line: &str) -> Command {
        let program = line.split(' ').next().unwrap();
        if !self.path(program).exists() {
            fs::copy(built(program), self.path(program)).unwrap();
        }
        self.run(&format!("setpriv --reuid {user} --regid {group} --clear-groups ./{line}"))
    }

    /// Builds a workload with, for example, `gcc -o NAME` for `how`.
    pub fn build(&self, how: &str, source: &str) -> &Self {
        let mut command = self.run(how);
        if source.ends_with(".c") || source.ends_with(".cpp") {
            command.args(["-O2", "-Wall", "-Wextra", "-Werror"]);
        }
        if source.ends_with(".c") {
            // Functions stay in their order with no padding between, and calls into libc stay calls.
            command.args([
                "-fno-builtin",
                "-fno-toplevel-reorder",
                "-fno-reorder-functions",
                "-falign-functions=1",
            ]);
        }
        command.arg(workload(source)).finish().ok();
        self
    }

    /// A scratch directory with one C workload, built under its own name.
    pub fn with(name: &str) -> Self {
        let scratch = Self::default();
        scratch.build(&format!("gcc -o {name}"), &format!("{name}.c"));
        scratch
    }

    /// Runs `profctl record`, which must lose nothing but one wait whose probe the kernel has skipped.
    pub fn record(&self, arguments: &str) -> (Folded, Finished) {
        let finished = self.run(&format!("profctl record -o out.folded {arguments}")).finish().ok();
        let mut losses = finished.stderr.lines().filter(|line| line.contains("Lost "));
        let is_the_kernels =
            |line: &str| line.starts_with("Lost 1 samples (off-cpu:skipped_probe)");
        assert!(losses.all(is_the_kernels), "{}", finished.stderr);
        (Folded::parse(&self.read("out.folded")), finished)
    }
}
