//! The threads of a recording. Its samples carry no names, and no `/proc` can be asked.

use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::{Comm, EventData};
use crate::ids::{Pid, Tid};
use crate::processes::host::{Host, Snapshot};
use crate::sys::Monotonic;

/// The processes whose last thread has ended, until the process table has asked.
#[derive(Clone, Default)]
pub struct Ended(Arc<Mutex<FxHashSet<Pid>>>);

impl Ended {
    fn lock(&self) -> MutexGuard<'_, FxHashSet<Pid>> {
        crate::lock(&self.0)
    }
}

impl Host for Ended {
    fn snapshot(&self, _: Pid, _: Tid) -> Option<Snapshot> {
        None
    }

    fn is_alive(&self, pid: Pid) -> bool {
        !self.lock().remove(&pid)
    }

    fn now(&self) -> Monotonic {
        Monotonic(0)
    }
}

#[derive(Default)]
pub struct Tasks {
    /// By thread. A name outlives its thread, since samples of its exit may follow.
    names: FxHashMap<Tid, Comm>,
    /// The live threads of each process.
    threads: FxHashMap<Pid, FxHashSet<Tid>>,
    pub ended: Ended,
}

impl Tasks {
    pub fn name(&self, tid: Tid) -> Comm {
        let unnamed =
            || Comm::new(if tid.0 == 0 { "swapper".into() } else { format!(":{tid}") }.as_bytes());
        self.names.get(&tid).copied().unwrap_or_else(unnamed)
    }

    /// Returns whether its process is new.
    fn see(&mut self, pid: Pid, tid: Tid) -> bool {
        let threads = self.threads.entry(pid).or_default();
        let is_new = threads.is_empty();
        threads.insert(tid);
        if is_new {
            self.ended.lock().remove(&pid);
        }
        is_new
    }

    /// The event that makes the process known, if it is not yet.
    pub fn meet(&mut self, pid: Pid, tid: Tid) -> Option<EventData> {
        self.see(pid, tid).then(|| EventData::Exec { pid, name: self.name(pid.first_thread()) })
    }

    pub fn rename(&mut self, pid: Pid, tid: Tid, name: Comm, is_exec: bool) -> Option<EventData> {
        self.names.insert(tid, name);
        if is_exec {
            self.threads.remove(&pid);
        }
        self.meet(pid, tid)
            .or((pid.first_thread() == tid).then_some(EventData::Rename { pid, name }))
    }

    /// `is_real` is false for a thread that was there before the recording.
    pub fn fork(
        &mut self,
        [pid, parent]: [Pid; 2],
        [tid, parent_tid]: [Tid; 2],
        is_real: bool,
    ) -> Option<EventData> {
        if is_real {
            self.names.insert(tid, self.name(parent_tid));
        }
        if !is_real || pid.first_thread() != tid || !self.threads.contains_key(&parent) {
            return self.meet(pid, tid);
        }
        self.threads.remove(&pid);
        self.see(pid, tid);
        Some(EventData::Fork { pid, parent, parent_tid })
    }

    pub fn exit(&mut self, pid: Pid, tid: Tid) -> Option<EventData> {
        let threads = self.threads.get_mut(&pid)?;
        (threads.remove(&tid) && threads.is_empty()).then(|| {
            self.threads.remove(&pid);
            self.ended.lock().insert(pid);
            EventData::Exit { pid }
        })
    }
}
