//! Runs jobs in order on a spare thread, and replaces that thread if a job hangs.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

use oneshot::RecvTimeoutError;

use super::{Hang, POLL, Resource, Watch, has_given_up};
use crate::{health, lock};

/// Further jobs are dropped, and give no answer.
const MAX_QUEUED: usize = 128 << 10;

type Job = Box<dyn FnOnce() + Send>;

pub struct Pool {
    name: &'static str,
    state: Mutex<State>,
    has_work: Condvar,
}

struct State {
    queue: VecDeque<Job>,
    /// Jobs are numbered in the order in which they run.
    submitted: u64,
    started: u64,
    has_thread: bool,
    /// The id of the thread that takes jobs. It is set once that thread runs.
    tid: u32,
    /// What its job touches now.
    touching: Option<Resource>,
    /// The threads that were replaced, each with the job in which it hangs.
    replaced: Vec<(u32, u64, Hang)>,
}

thread_local! {
    static OWN_POOL: Cell<Option<(&'static Pool, u32)>> = const { Cell::new(None) };
}

/// A job calls this before each step that can block. `None` means that the step must be left out,
/// because the resource is hung.
pub fn touch(resource: Resource) -> Option<()> {
    if resource.is_hung() {
        return None;
    }
    if let Some((pool, tid)) = OWN_POOL.get() {
        let mut state = lock(&pool.state);
        (state.tid == tid).then(|| state.touching = Some(resource))?;
    }
    Some(())
}

/// The answer of a job that has been submitted.
pub struct Pending<T> {
    pool: &'static Pool,
    number: u64,
    answer: oneshot::Receiver<T>,
}

impl Pool {
    pub const fn new(name: &'static str) -> Self {
        let state = State {
            queue: VecDeque::new(),
            submitted: 0,
            started: 0,
            has_thread: false,
            tid: 0,
            touching: None,
            replaced: Vec::new(),
        };
        Self { name, state: Mutex::new(state), has_work: Condvar::new() }
    }

    /// The job may not start until [`Self::wake`] is called or its answer is waited for, so that
    /// many jobs cost one wake-up.
    pub fn submit<T: Send + 'static>(
        &'static self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let ((sender, answer), mut state) = (oneshot::channel(), lock(&self.state));
        if state.queue.len() < MAX_QUEUED {
            state.submitted += 1;
            state.queue.push_back(Box::new(move || drop(sender.send(job()))));
        }
        Pending { pool: self, number: state.submitted, answer }
    }

    pub fn wake(&'static self) {
        let mut state = lock(&self.state);
        if state.queue.is_empty() {
            return;
        }
        if !state.has_thread {
            let thread = std::thread::Builder::new().name(self.name.into());
            state.has_thread = thread.spawn(|| self.work()).is_ok();
        }
        drop(state);
        self.has_work.notify_one();
    }

    fn work(&'static self) {
        let tid = nix::unistd::gettid().as_raw() as u32;
        OWN_POOL.set(Some((self, tid)));
        let mut state = lock(&self.state);
        state.tid = tid;
        while state.tid == tid {
            state.touching = None;
            let Some(job) = state.queue.pop_front() else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.started += 1;
            drop(state);
            // The panic has been logged, and the job's caller gets no answer.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job));
            state = lock(&self.state);
        }
        state.replaced.retain(|(replaced, ..)| *replaced != tid);
    }
}

impl<T> Pending<T> {
    /// `None` if the job hangs, or cannot be run.
    pub fn wait(self) -> Option<T> {
        self.answer.try_recv().ok().or_else(|| {
            health::waiting_for("the files or the memory of a profiled process", || {
                self.supervise()
            })
        })
    }

    fn supervise(&self) -> Option<T> {
        let mut watched: Option<(u64, Watch)> = None;
        loop {
            self.pool.wake();
            if has_given_up()
                || lock(&self.pool.state).replaced.iter().any(|(_, job, _)| *job == self.number)
            {
                return None;
            }
            match self.answer.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => return answer.ok(),
            }
            let mut state = lock(&self.pool.state);
            let (tid, job) = (state.has_thread.then_some(state.tid)?, state.started);
            watched.take_if(|(watched_job, _)| *watched_job != job);
            let (_, watch) = watched.get_or_insert_with(|| (job, Watch::new(tid)));
            if let Some(resource) = state.touching.as_ref().filter(|_| watch.is_blocked()) {
                let hang = Hang::begin(resource)?;
                state.replaced.push((tid, job, hang));
                (state.has_thread, state.tid, state.touching) = (false, 0, None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_hangs_costs_only_the_answers_about_its_resource_and_only_while_it_hangs() {
        static POOL: Pool = Pool::new("test");
        let about = |pid| {
            POOL.submit(move || touch(Resource::Process(crate::ids::Pid(pid)))).wait().flatten()
        };
        let (release, released) = std::sync::mpsc::channel::<()>();
        let stuck = POOL
            .submit(move || touch(Resource::Process(crate::ids::Pid(1))).map(|()| released.recv()));
        assert_eq!((about(2), about(1)), (Some(()), None));
        assert!(stuck.wait().is_none());
        assert!(health::problems().iter().any(|problem| problem.contains("process 1 ")));
        drop(release);
        while about(1).is_none() {
            std::thread::sleep(POLL);
        }
    }
}
