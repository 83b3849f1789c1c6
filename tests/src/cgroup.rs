//! A cgroup of a benchmark's own, by which any profiler can be held to the processes in it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::wait_for;

/// All that is in it is killed when this is dropped.
pub struct Cgroup(pub PathBuf);

impl Default for Cgroup {
    fn default() -> Self {
        let mount = profiler_agent::sys::cgroup::mount().expect("cgroup v2 is not mounted");
        let path = mount.join(format!("profiler-bench-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Cgroup {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    /// With its descendants.
    pub fn adopt(&self, pid: &str) {
        fs::write(self.0.join("cgroup.procs"), pid).unwrap();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        children.split_whitespace().for_each(|child| self.adopt(child));
    }

    /// Makes `sh` run a script inside.
    pub fn shell(&self, mut sh: Command, script: &str) -> Command {
        sh.args(["-ec", &format!("echo $$ >{}/cgroup.procs; {script}", self.0.display())]);
        sh
    }

    pub fn pids(&self) -> Vec<String> {
        self.read("cgroup.procs").lines().map(String::from).collect()
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.read("cpu.stat").split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1e6
    }

    pub fn freeze(&self, is_frozen: bool) {
        let digit = u8::from(is_frozen).to_string();
        fs::write(self.0.join("cgroup.freeze"), &digit).unwrap();
        let done = format!("frozen {digit}");
        wait_for("the freezer", || self.read("cgroup.events").contains(&done).then_some(()));
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::write(self.0.join("cgroup.kill"), "1").unwrap();
        wait_for("the cgroup to empty", || fs::remove_dir(&self.0).ok());
    }
}
