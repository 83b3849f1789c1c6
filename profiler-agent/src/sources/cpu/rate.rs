//! Keeps the sampling rate within the kernel's limit.
//!
//! `kernel.perf_event_max_sample_rate` can be lowered at any time, by the kernel itself too. Above
//! it the clocks are stopped for a part of each tick, and CPU time would silently go missing.

use crate::health;
use crate::sys::checks;

const PROBLEM: &str = "sampling rate";

pub fn period_ns(frequency_hz: u32) -> u64 {
    1_000_000_000u64.checked_div(frequency_hz.into()).unwrap_or(0)
}

/// The highest frequency up to `wanted_hz` that the kernel allows now. A lower one shows in the status.
pub fn allowed_frequency(wanted_hz: u32) -> u32 {
    let limit =
        checks::sysctl("perf_event_max_sample_rate").map_or(u32::MAX, |limit| limit.max(1) as u32);
    if wanted_hz > limit {
        let text = format!(
            "sampling at {limit} Hz, not {wanted_hz}; raise kernel.perf_event_max_sample_rate for more"
        );
        health::report(PROBLEM, &text, None);
    } else {
        health::resolve(PROBLEM);
    }
    wanted_hz.min(limit)
}
