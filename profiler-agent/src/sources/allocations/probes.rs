//! Puts probes on the allocators of each process in scope, and on no other process.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Result, bail};
use profiler_common::record::{CountersByTag, tag};
use profiler_common::settings::Control;
use profiler_model::text::printable;
use rustc_hash::{FxHashMap, FxHashSet};

use super::finder::{Allocator, Finder};
use crate::binaries::worker::Worker;
use crate::binaries::{Binaries, Handle, Identity};
use crate::ids::Pid;
use crate::lock;
use crate::processes::host::{self, Host, Proc};
use crate::sys::probes::UprobeProgram;
use crate::sys::{Links, Map, Programs, Sums};

/// Each hit of a probe is checked against the probes of all of them.
const MAX_PROCESSES: usize = 256;
/// How often the probes of processes that have ended are removed.
const SWEEP: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Probed {
    files: FxHashSet<Identity>,
    links: Links,
}

pub struct Probes {
    program: UprobeProgram,
    control: Map<u32, Control>,
    counters: Sums<CountersByTag>,
    binaries: Arc<Binaries>,
    worker: Worker<Finder>,
    allocators: FxHashMap<Identity, Allocator>,
    processes: FxHashMap<Pid, Probed>,
    has_found_any: bool,
    /// Each warning is given once.
    said: FxHashSet<String>,
}

#[derive(Clone)]
pub struct SharedProbes(Arc<Mutex<Probes>>);

impl Probes {
    /// They do nothing until they are switched on.
    pub fn load(programs: &Programs) -> Result<SharedProbes> {
        // Without uprobe_multi, each probe holds a descriptor.
        crate::sys::allow_most_open_files()?;
        let probes = Self {
            program: UprobeProgram::load(&programs.loader, "in_allocator")?,
            control: programs.map("CONTROL")?,
            counters: programs.counters.clone(),
            binaries: Arc::default(),
            worker: Worker::default(),
            allocators: FxHashMap::default(),
            processes: FxHashMap::default(),
            has_found_any: false,
            said: FxHashSet::default(),
        };
        Ok(SharedProbes(Arc::new(probes.into())))
    }

    fn warn(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            tracing::warn!("{}", printable(&text));
        }
    }

    fn update(&mut self, pid: Pid) {
        if self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&pid) {
            self.warn(format!(
                "over {MAX_PROCESSES} processes are in scope, and the further ones are not recorded; choose fewer"
            ));
            return;
        }
        let snapshot = Proc(Arc::clone(&self.binaries)).snapshot(pid, pid.first_thread());
        let regions = snapshot.into_iter().flat_map(|snapshot| snapshot.regions);
        for binary in regions.filter_map(|region| region.binary) {
            let Some(file) = self.binaries.handle(&binary) else { continue };
            if let Err(error) = self.attach(pid, &file)
                && host::is_running(pid)
            {
                let path = binary.path.display();
                self.warn(format!(
                    "what {path} allocates is not recorded: {error}; run `profctl doctor`"
                ));
            }
        }
    }

    fn attach(&mut self, pid: Pid, file: &Handle) -> Result<()> {
        let (identity, probed) = (file.attributes.identity, self.processes.entry(pid).or_default());
        if !probed.files.insert(identity) {
            return Ok(());
        }
        let Allocator { probes, own_heap } = match self.allocators.entry(identity) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.worker.ask(&(), Some(file))?),
        };
        if !probes.is_empty() {
            probed.links.0.extend(self.program.attach(&file.proc_path(), probes, Some(pid.0))?);
            self.has_found_any = true;
        }
        own_heap.clone().into_iter().for_each(|text| self.warn(text));
        Ok(())
    }
}

impl SharedProbes {
    /// Probes each allocator that the process has mapped by now.
    pub fn update(&self, pid: Pid) {
        lock(&self.0).update(pid);
    }

    pub fn require_an_allocator(&self) -> Result<()> {
        if !lock(&self.0).has_found_any {
            bail!(
                "the target has no known allocator: that of glibc or musl, jemalloc, tcmalloc or mimalloc; if one is linked statically, use a build that is not stripped"
            );
        }
        Ok(())
    }

    /// Takes effect at once and for all probes, so no free is missed while they are removed.
    pub fn switch(&self, is_on: bool) -> Result<()> {
        let control = Control { follows_allocations: is_on.into(), ..bytemuck::Zeroable::zeroed() };
        Ok(lock(&self.0).control.insert(&0, &control)?)
    }

    /// Follows the processes that have started or have mapped a file, until the sender is dropped.
    pub fn follow(&self, changed: &mpsc::Receiver<Pid>) {
        loop {
            let first = changed.recv_timeout(SWEEP);
            if first == Err(mpsc::RecvTimeoutError::Disconnected) {
                return;
            }
            for pid in FxHashSet::from_iter(first.into_iter().chain(changed.try_iter())) {
                self.update(pid);
            }
            let ended = Vec::from_iter(
                lock(&self.0).processes.extract_if(|pid, _| !host::is_running(*pid)),
            );
            if !ended.is_empty() {
                // Removing probes is slow, and the next process must not wait for that.
                let _ = std::thread::Builder::new().spawn(move || drop(ended));
            }
        }
    }

    /// Gives the target its speed back. Returns how many calls were not seen to return.
    pub fn remove(&self) -> Result<u64> {
        let mut probes = lock(&self.0);
        let links = probes
            .processes
            .drain()
            .flat_map(|(_, mut probed)| std::mem::take(&mut probed.links.0));
        drop(Links(links.collect()));
        Ok(probes.counters.get(0)?[usize::from(tag::ALLOCATION)].unreturned)
    }
}
