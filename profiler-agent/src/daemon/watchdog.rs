//! Logs stalls, and holds the agent to its promise to stop within 5 s.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use profiler_model::Kind;
use tokio::time::{Instant, sleep, sleep_until};

use crate::serve::Service;
use crate::{blocking, health, logging};

/// From the request to stop: until the stages no longer wait for names, until the history stores
/// what it has, and until the agent exits whatever is left.
const STOP_WAITING: Duration = Duration::from_millis(2000);
const CLOSE_HISTORY: Duration = Duration::from_millis(3000);
const EXIT: Duration = Duration::from_millis(3800);

const ROUND: Duration = Duration::from_secs(2);

/// Returns at the same moments for all periodic work, which so shares one wake-up.
pub async fn next_round() {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past = START.elapsed().div_duration_f64(ROUND) as u32;
    sleep_until(*START + ROUND * (past + 1)).await;
}

pub async fn log_stalls() {
    let mut stalled = BTreeSet::new();
    loop {
        next_round().await;
        let before = std::mem::take(&mut stalled);
        for (stage, problem) in
            health::stages().iter().filter_map(|stage| Some((stage.name, stage.problem()?)))
        {
            if stalled.insert(stage) && !before.contains(stage) {
                tracing::warn!("{problem}");
            }
        }
        before
            .difference(&stalled)
            .for_each(|stage| tracing::info!("the {stage} stage makes progress again"));
    }
}

/// Start this at the request to stop, and abort it once only the kernel's work is left.
pub async fn enforce_stop(service: Arc<Service>) {
    sleep(STOP_WAITING).await;
    blocking::give_up();
    sleep(CLOSE_HISTORY - STOP_WAITING).await;
    service.history.close();
    sleep(EXIT - CLOSE_HISTORY).await;
    for stage in health::stages() {
        if let Some(what) = stage.waits_for {
            tracing::warn!("stopping without the {} stage, which waits for {what}", stage.name);
        }
    }
    log_totals(&service, true);
    logging::flush();
    std::process::exit(0);
}

/// Here a sample counts as reported only if it is on disk.
pub fn log_totals(service: &Service, is_cut_short: bool) {
    let statistics = service.statistics();
    let (not_stored, unwritten) = (service.history.not_stored(), service.history.unwritten());
    let by_kind = Kind::OF_AGENT.map(|kind| {
        let index = kind as usize;
        let [taken, named, lost] =
            [statistics.taken[index], statistics.reported[index], statistics.lost_of(kind)];
        let not_on_disk = not_stored[index] + unwritten[index];
        let on_their_way = if is_cut_short { taken.saturating_sub(named + lost) } else { 0 };
        [taken, named.saturating_sub(not_on_disk), lost + not_on_disk + on_their_way]
    });
    for (kind, [taken, reported, lost]) in Kind::OF_AGENT.into_iter().zip(by_kind) {
        tracing::info!(kind = kind.name(), taken, reported, lost, "totals");
    }
    let [taken, reported, lost] =
        [0, 1, 2].map(|column| by_kind.iter().map(|counts| counts[column]).sum::<u64>());
    tracing::info!(taken, reported, lost, "stopped");
}
