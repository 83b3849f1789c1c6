//! Tells a leak from noise, in the memory that a process holds minute by minute.
//!
//! The agent's memory has a cycle of one hour: the dictionary of the open history file grows, and is freed
//! when the clock strikes. A line through two such cycles can slope either way with no leak at all, so each
//! minute is compared with the minute an hour later.

/// Reloads have ended by then, and the caches are full.
pub const WARM_UP_MINUTES: usize = 30;
pub const MINUTES: usize = 120;
/// A run that starts in an earlier minute of the hour has too few minutes to compare.
pub const EARLIEST_START: usize = 10;
/// For all the time after the warm-up.
pub const MAX_MIB: f64 = 2.0;

const HOUR: usize = 60;

/// Returns the growth after the warm-up, for a run that began in minute `start` of the clock's hour.
///
/// It takes the least MiB in each minute, since queries only ever add to the memory. The first file began with
/// the run and not on the hour, so its minutes are left out. A few odd minutes do not move the median.
pub fn mib_in_all(least_mib: &[f64], start: usize) -> f64 {
    let settled = &least_mib[WARM_UP_MINUTES.max(HOUR + 1 - start)..];
    let mut hourly = Vec::from_iter(
        settled.iter().zip(&settled[HOUR..]).map(|(earlier, later)| later - earlier),
    );
    hourly.sort_by(f64::total_cmp);
    hourly[hourly.len() / 2] * (least_mib.len() - WARM_UP_MINUTES) as f64 / HOUR as f64
}
