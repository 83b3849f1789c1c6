//! Saves real samples for the tests that need no kernel.
//!
//! `snapshot PID >FILE` takes one of a native program. `snapshot runtimes` takes those of all runtimes anew.

mod native;
mod runtimes;

use profiler_agent::ids::Pid;

fn main() {
    profiler_agent::become_worker_if_asked();
    match &*std::env::args().nth(1).unwrap_or_default() {
        "runtimes" => runtimes::save_all(),
        pid => native::print(Pid(pid.parse().expect("give a pid, or the word runtimes"))),
    }
}
