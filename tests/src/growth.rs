//! Tells a leak from noise, in the memory that a process holds minute by minute.

/// Reloads have ended by then, and the caches are full.
pub const WARM_UP_MINUTES: usize = 15;
/// The tables of the open history file may grow by 8 MiB in their hour. The rest is for noise.
pub const MAX_MIB_AN_HOUR: f64 = 16.0;

/// The growth after the warm-up, from the least MiB in each minute. Queries only ever add to the
/// memory, so the least is what stays. The median of the slopes between all pairs of minutes
/// (Theil and Sen's estimator) is not moved by a few odd ones.
pub fn mib_an_hour(least_mib: &[f64]) -> f64 {
    let warm = &least_mib[WARM_UP_MINUTES..];
    let pairs = (0..warm.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let mut slopes = Vec::from_iter(
        pairs.map(|(earlier, later)| (warm[later] - warm[earlier]) / (later - earlier) as f64),
    );
    slopes.sort_by(f64::total_cmp);
    60.0 * slopes[slopes.len() / 2]
}
