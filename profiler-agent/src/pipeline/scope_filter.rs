//! BPF filters samples, but perf reports the mappings of every process. This keeps the agent from
//! following, or opening the files of, any that is out of scope.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

use crate::ids::Pid;
use crate::processes::host;
use crate::sys::{Programs, Scope, Targets, cgroup};

pub struct ScopeFilter {
    everything: bool,
    children: bool,
    targets: Targets,
    cgroups: Vec<PathBuf>,
    /// Processes that have been seen in one of `cgroups`.
    members: FxHashSet<Pid>,
    /// Those that have been found outside since the rings were last read. A process has many records in a row.
    outsiders: FxHashSet<Pid>,
}

/// Fails unless each pid is that of a live process.
pub fn check_pids(pids: &[u32]) -> Result<()> {
    for pid in pids.iter().copied().map(Pid) {
        let process = host::process_of(pid.first_thread())
            .with_context(|| format!("there is no process {pid}; check the pid with `ps`"))?;
        ensure!(process == pid, "{pid} is a thread; give the pid of its process, {process}");
    }
    Ok(())
}

impl ScopeFilter {
    /// Also tells BPF the first targets. From then on it follows forks by itself.
    pub fn new(scope: &Scope, programs: &Programs) -> Result<Self> {
        let chosen = Vec::from_iter(scope.pids.iter().copied().map(Pid));
        let add = |pids: &[Pid]| {
            pids.iter()
                .try_for_each(|pid| programs.targets.insert(pid, &1))
                .context("too many pids are chosen")
        };
        if !scope.everything {
            add(&chosen)?;
        }
        if !scope.everything && scope.children && !scope.pids.is_empty() {
            add(&host::descendants(&chosen))?;
        }
        Ok(Self {
            everything: scope.everything,
            children: scope.children,
            targets: programs.targets.clone(),
            cgroups: programs.cgroups.iter().map(|cgroup| cgroup.path.clone()).collect(),
            members: FxHashSet::default(),
            outsiders: FxHashSet::default(),
        })
    }

    fn is_inside(&self, pid: Pid) -> bool {
        cgroup::of_process(pid)
            .is_some_and(|path| self.cgroups.iter().any(|cgroup| path.starts_with(cgroup)))
    }

    /// BPF can tell the cgroup only of a thread that runs. This makes it see the members that are
    /// blocked from before a recording until after it.
    pub fn add_present_members(&self) {
        if !self.cgroups.is_empty() {
            host::all_processes()
                .filter(|pid| self.is_inside(*pid))
                .for_each(|pid| drop(self.targets.insert(&pid, &1)));
        }
    }

    /// The processes that are in scope now.
    pub fn present(&self) -> Vec<Pid> {
        if !self.everything && self.cgroups.is_empty() {
            return self.targets.keys();
        }
        let is_in_scope =
            |pid: &Pid| self.everything || self.targets.get(pid).is_some() || self.is_inside(*pid);
        host::all_processes().filter(is_in_scope).collect()
    }

    /// A fork is reported before BPF has heard of it, so a new process goes by its parent.
    pub fn admits(&mut self, pid: Pid, parent: Option<Pid>) -> bool {
        // Perf gives 0 for a process outside the agent's PID namespace.
        if pid == Pid(0) || self.everything {
            return pid != Pid(0);
        }
        if self.members.contains(&parent.unwrap_or(pid)) {
            self.members.insert(pid);
            return true;
        }
        let is_target = |pid| self.targets.get(&pid).is_some();
        if parent.map_or_else(|| is_target(pid), |parent| self.children && is_target(parent)) {
            return true;
        }
        let is_member =
            !self.cgroups.is_empty() && !self.outsiders.contains(&pid) && self.is_inside(pid);
        if is_member {
            self.members.insert(pid);
        } else {
            self.members.remove(&pid);
            self.outsiders.insert(pid);
        }
        is_member
    }

    /// Call this after each read of perf's rings, because a process may have moved before it wrote those records.
    pub fn forget_outsiders(&mut self) {
        self.outsiders.clear();
    }

    pub fn was_sampled(&mut self, pid: Pid) {
        if !self.cgroups.is_empty() {
            self.members.insert(pid);
        }
    }

    /// Call this between two reads of the rings: a process that is dead now has no records after
    /// the second. Pass what it returns to [`Self::forget`] then.
    pub fn dead(&self) -> Vec<Pid> {
        self.targets
            .keys()
            .into_iter()
            .chain(self.members.iter().copied())
            .filter(|pid| !host::exists(*pid))
            .collect()
    }

    pub fn forget(&mut self, dead: Vec<Pid>) {
        for pid in dead.into_iter().filter(|pid| !host::exists(*pid)) {
            self.targets.remove(&pid);
            self.members.remove(&pid);
        }
    }
}
