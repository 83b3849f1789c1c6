//! The questions that many tests put to `profctl` and to perf.

use serde_json::Value;

use crate::process::Run;
use crate::scratch::Scratch;

pub fn top(scratch: &Scratch, flags: &str) -> Value {
    scratch.run(&format!("profctl top --format json {flags}")).finish().json()
}

pub fn folded(scratch: &Scratch, flags: &str) -> String {
    scratch.run(&format!("profctl export --format folded -o - {flags}")).text()
}

/// perf's own count of what is in a recording.
pub fn perf_count(scratch: &Scratch, file: &str) -> usize {
    scratch.run(&format!("perf script -i {file} -G -F tid")).text().lines().count()
}
