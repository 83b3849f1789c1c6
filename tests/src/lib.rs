//! What the system tests and the benchmarks share. They run the built programs, as users do.

pub mod agent;
pub mod folded;
pub mod guest;
pub mod pprof;
pub mod process;
pub mod redis;
pub mod scratch;
pub mod servers;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of the product's programs, from the build that this test or benchmark belongs to.
pub fn built(name: &str) -> PathBuf {
    let here = std::env::current_exe().unwrap();
    let found = here
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run the tests with `make test`"))
}

/// A program from conda-forge, which `make test` installs only where micromamba is.
pub fn optional_tool(path: &str) -> Option<PathBuf> {
    let tool = Some(project().join("target/tools").join(path)).filter(|tool| tool.exists());
    if tool.is_none() {
        assert!(
            std::env::var_os("CI").is_none(),
            "{path} is missing, and CI needs it; install micromamba"
        );
        // Written past the test runner's capture, so that it is seen.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("(skipped {path}: it takes micromamba) ").as_bytes(),
        )
        .unwrap();
    }
    tool
}

/// Polls until `attempt` gives a value. The limit is only there to turn a hang into a failure.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_near(what: &str, actual: f64, expected: f64, margin: f64) {
    assert!(
        (actual - expected).abs() <= margin,
        "{what} is {actual}, not within {margin} of {expected}"
    );
}
