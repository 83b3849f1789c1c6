//! Tells a leak from noise, in the memory that a process holds minute by minute.

/// Reloads have ended by then, and the caches are full.
pub const WARM_UP_MINUTES: usize = 30;
pub const MINUTES: usize = 120;
/// For all the time after the warm-up.
pub const MAX_MIB: f64 = 2.0;

/// The growth after the warm-up, from the least MiB in each minute. Queries only ever add to the
/// memory, so the least is what stays. The median of the slopes between all pairs of minutes
/// (Theil and Sen's estimator) is not moved by a few odd ones.
pub fn mib_in_all(least_mib: &[f64]) -> f64 {
    let warm = &least_mib[WARM_UP_MINUTES..];
    let pairs = (0..warm.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let mut slopes = Vec::from_iter(
        pairs.map(|(earlier, later)| (warm[later] - warm[earlier]) / (later - earlier) as f64),
    );
    slopes.sort_by(f64::total_cmp);
    warm.len() as f64 * slopes[slopes.len() / 2]
}
