//! Tells whether a runtime may have put other code in the place of that which a sample was in.
//!
//! A walk in BPF reads the code's description at the moment of the sample. A walk that the agent
//! finishes reads it later, and is right only if the code is still the same.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::interface::{Reader, Turnover};
use super::memory::{self, ALLOWANCE};
use crate::ids::{Pid, Tid};
use crate::sys::Monotonic;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// They reach further back than any sample that is walked in time.
const KEPT: usize = 8;

pub struct Unloading {
    reader: Arc<dyn Reader>,
    /// Each with a time by which it had been read. The latest is last.
    seen: RefCell<VecDeque<(Monotonic, Turnover)>>,
}

fn read(thread: (Pid, Tid), reader: &Arc<dyn Reader>) -> Option<Turnover> {
    let reader = Arc::clone(reader);
    memory::inspect(thread, &mut { ALLOWANCE }, move |memory| reader.turnover(memory))?
}

impl Unloading {
    /// `None` for a runtime that does not tell.
    pub fn of(thread: (Pid, Tid), reader: &Arc<dyn Reader>) -> Option<Self> {
        let first = read(thread, reader)?;
        Some(Self {
            reader: Arc::clone(reader),
            seen: RefCell::new([(Monotonic::now(), first)].into()),
        })
    }

    /// Call this for each sample, so that there is a recent state to compare with.
    pub fn watch(&self, thread: (Pid, Tid), time: Monotonic) {
        let mut seen = self.seen.borrow_mut();
        if seen.back().is_none_or(|(last, _)| time.since(*last) >= LOOK_EVERY)
            && let Some(now) = read(thread, &self.reader)
        {
            seen.push_back((Monotonic::now(), now));
            if seen.len() > KEPT {
                seen.pop_front();
            }
        }
    }

    /// It takes a collection to free code, and new code to take its place.
    pub fn may_have_happened(&self, thread: (Pid, Tid), since: Monotonic) -> bool {
        let by =
            |until| self.seen.borrow().iter().rfind(|(time, _)| *time <= until).map(|seen| seen.1);
        // A runtime may show its turnover only now and then, so an older state is the safer one.
        let before = by(since.minus(LOOK_EVERY)).or(by(since)).unwrap_or_default();
        read(thread, &self.reader).is_none_or(|now| {
            now.collections != before.collections && now.newest_code != before.newest_code
        })
    }
}
