//! Keeps a profiled process, or its file system, from blocking a stage of the pipeline.
//!
//! A call that a target can block is made by a spare thread or by a child process. The stage waits
//! for as long as that one makes progress. If it does not, the stage goes on without the answer, and
//! what was being touched counts as hung until the call returns.

mod hangs;
mod pool;
mod watch;

pub use hangs::{Hang, Resource};
pub use pool::{Pending, Pool, touch};
pub use watch::{POLL, Watch, give_up, has_given_up, set_patience};

static INSPECTORS: Pool = Pool::new("inspect");

/// For calls that read a process's memory or its files in `/proc`. These wait for the process's own
/// locks, which it may hold while it waits for a page.
pub fn inspect<T: Send + 'static>(
    pid: crate::ids::Pid,
    read: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    INSPECTORS.submit(move || touch(Resource::Process(pid)).and_then(|()| read())).wait()?
}

/// For calls that read directories below this one of the agent's own view, whose disk may hang.
pub fn list<T: Send + 'static>(
    path: std::path::PathBuf,
    read: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    INSPECTORS
        .submit(move || touch(Resource::Path { root_mount: 0, path }).map(|()| read()))
        .wait()?
}
