//! The threads of a recording. Its samples carry no names, and no `/proc` can be asked.

use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::{Comm, What};
use crate::kernel::Monotonic;
use crate::processes::host::{Host, Snapshot};

/// The processes whose last thread has ended, until the process table has asked.
#[derive(Clone, Default)]
pub struct Ended(Arc<Mutex<FxHashSet<u32>>>);

impl Ended {
    fn lock(&self) -> MutexGuard<'_, FxHashSet<u32>> {
        crate::lock(&self.0)
    }
}

impl Host for Ended {
    fn snapshot(&self, _: u32, _: u32) -> Option<Snapshot> {
        None
    }

    fn is_alive(&self, pid: u32) -> bool {
        !self.lock().remove(&pid)
    }

    fn now(&self) -> Monotonic {
        Monotonic(0)
    }
}

#[derive(Default)]
pub struct Tasks {
    /// By thread. A name outlives its thread, since samples of its exit may follow.
    names: FxHashMap<u32, Comm>,
    /// The live threads of each process.
    threads: FxHashMap<u32, FxHashSet<u32>>,
    pub ended: Ended,
}

impl Tasks {
    pub fn name(&self, tid: u32) -> Comm {
        let unnamed =
            || Comm::new(if tid == 0 { "swapper".into() } else { format!(":{tid}") }.as_bytes());
        self.names.get(&tid).copied().unwrap_or_else(unnamed)
    }

    /// Returns whether its process is new.
    fn see(&mut self, pid: u32, tid: u32) -> bool {
        let threads = self.threads.entry(pid).or_default();
        let is_new = threads.is_empty();
        threads.insert(tid);
        if is_new {
            self.ended.lock().remove(&pid);
        }
        is_new
    }

    /// The event that makes the process known, if it is not yet.
    pub fn meet(&mut self, pid: u32, tid: u32) -> Option<What> {
        self.see(pid, tid).then(|| What::Exec { pid, name: self.name(pid) })
    }

    pub fn rename(&mut self, pid: u32, tid: u32, name: Comm, is_exec: bool) -> Option<What> {
        self.names.insert(tid, name);
        if is_exec {
            self.threads.remove(&pid);
        }
        self.meet(pid, tid).or((pid == tid).then_some(What::Rename { pid, name }))
    }

    /// `is_real` is false for a thread that was there before the recording.
    pub fn fork(
        &mut self,
        [pid, parent, tid, parent_tid]: [u32; 4],
        is_real: bool,
    ) -> Option<What> {
        if is_real {
            self.names.insert(tid, self.name(parent_tid));
        }
        if !is_real || pid != tid || !self.threads.contains_key(&parent) {
            return self.meet(pid, tid);
        }
        self.threads.remove(&pid);
        self.see(pid, tid);
        Some(What::Fork { pid, parent, parent_tid })
    }

    pub fn exit(&mut self, pid: u32, tid: u32) -> Option<What> {
        let threads = self.threads.get_mut(&pid)?;
        (threads.remove(&tid) && threads.is_empty()).then(|| {
            self.threads.remove(&pid);
            self.ended.lock().insert(pid);
            What::Exit { pid }
        })
    }
}
