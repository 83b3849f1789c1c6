//! A cgroup of a test's or a benchmark's own, by which any profiler can be held to the processes in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::wait_for;

/// All that is in it is killed when this is dropped.
pub struct Cgroup(pub PathBuf);

impl Default for Cgroup {
    /// It is named like a systemd service.
    fn default() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let mount = profiler_agent::sys::cgroup::mount().expect("cgroup v2 is not mounted");
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let path = mount.join(format!("profiler-test-{}-{number}.service", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Cgroup {
    pub fn unit(&self) -> &str {
        self.0.file_name().unwrap().to_str().unwrap()
    }

    /// Holds its processes to that share of one CPU while `during` runs.
    pub fn with_quota(&self, percent: u32, during: impl FnOnce()) {
        let (micros, version_1) = (1000 * percent, Path::new("/sys/fs/cgroup/cpu"));
        if self.0.join("cpu.max").exists() {
            fs::write(self.0.join("cpu.max"), format!("{micros} 100000")).unwrap();
            during();
            return fs::write(self.0.join("cpu.max"), "max").unwrap();
        }
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let home = own
            .lines()
            .find_map(|line| line.split_once(":cpu:/").or(line.split_once(":cpu,cpuacct:/")));
        let home = version_1.join(home.expect("the cpu controller is not enabled").1);
        let limited = home.join(self.unit());
        let move_to = |group: &Path| {
            self.pids().iter().for_each(|pid| fs::write(group.join("cgroup.procs"), pid).unwrap())
        };
        fs::create_dir(&limited).unwrap();
        move_to(&limited);
        fs::write(limited.join("cpu.cfs_quota_us"), micros.to_string()).unwrap();
        during();
        fs::write(limited.join("cpu.cfs_quota_us"), "-1").unwrap();
        move_to(&home);
        fs::remove_dir(limited).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    /// With its descendants.
    pub fn adopt(&self, pid: &str) {
        // A child may end at any time.
        let moved = fs::write(self.0.join("cgroup.procs"), pid);
        assert!(moved.is_ok() || !Path::new(&format!("/proc/{pid}")).exists(), "{moved:?}");
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            children.split_whitespace().for_each(|child| self.adopt(child));
        }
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
