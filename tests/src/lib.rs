//! What the system tests and the benchmarks share. They run the built programs, as users do.

pub mod agent;
pub mod browser;
pub mod certificates;
pub mod cgroup;
pub mod folded;
pub mod generated;
pub mod growth;
pub mod guest;
pub mod held;
pub mod incidents;
pub mod languages;
pub mod pprof;
pub mod process;
pub mod query;
pub mod receiver;
pub mod redis;
pub mod runtime_snapshot;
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

/// What a test needs and `make test` cannot always provide. In CI its absence is a failure.
fn optional(path: Option<PathBuf>, what: &str, remedy: &str) -> Option<PathBuf> {
    let found = path.filter(|path| path.exists());
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{what} is missing, and CI needs it; {remedy}");
        // Written past the test runner's capture, so that it is seen.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("(skipped {what}: {remedy}) ").as_bytes(),
        )
        .unwrap();
    }
    found
}

/// A program from conda-forge, which `make test` installs only where micromamba is.
pub fn optional_tool(path: &str) -> Option<PathBuf> {
    optional(Some(project().join("target/tools").join(path)), path, "install micromamba")
}

/// A directory of other projects' recordings. `docs/testing.md` says which.
pub fn outside_recordings(directory: &str) -> Option<PathBuf> {
    let path = std::env::var_os("RECORDINGS").map(|root| project().join(root).join(directory));
    optional(path, &format!("the outside recordings in {directory}"), "set RECORDINGS")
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

/// Time that a hypervisor took from this machine since this was made. The sampling clock runs on
/// through it, and the CPU time that the kernel charges to a process does not.
pub struct Steal(f64);

impl Steal {
    pub fn from_now() -> Self {
        let stat = std::fs::read_to_string("/proc/stat").unwrap();
        Self(stat.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() / 100.0)
    }

    /// A measured time is in `expected`, or above it by no more than was stolen.
    #[track_caller]
    pub fn assert_milliseconds(&self, what: &str, actual: f64, expected: std::ops::Range<f64>) {
        let stolen = 1000.0 * (Self::from_now().0 - self.0);
        assert!(
            (expected.start..expected.end + stolen).contains(&actual),
            "{what} took {actual} ms, not {expected:?}, and {stolen:.0} ms were stolen"
        );
    }

    /// At 999 Hz: within 5% of the CPU time, to which what was stolen may have added.
    #[track_caller]
    pub fn assert_samples_match(&self, samples: u64, cpu_seconds: f64) {
        self.assert_samples_within(0.05, samples, cpu_seconds);
    }

    #[track_caller]
    pub fn assert_samples_within(&self, share: f64, samples: u64, cpu_seconds: f64) {
        let (sampled, stolen) = (samples as f64 / 999.0, Self::from_now().0 - self.0);
        let figures =
            format!("{sampled:.3} s sampled, {cpu_seconds:.3} s of CPU time, {stolen:.2} s stolen");
        println!("{figures}");
        assert!(
            ((1.0 - share) * cpu_seconds..=(1.0 + share) * cpu_seconds + stolen).contains(&sampled),
            "{figures}"
        );
    }
}
