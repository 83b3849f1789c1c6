//! The runtimes that this process has met, for `profctl status` and `profctl doctor`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::interface::Language;
use crate::lock;

/// Versions are a profiled program's own text, so further ones are not listed.
const MAX_LISTED: usize = 64;
const MAX_VERSION_CHARACTERS: usize = 40;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub name: &'static str,
    pub version: String,
    /// Why its frames cannot be read, as a cause and a remedy. `None` if they can.
    pub problem: Option<String>,
}

/// A process counts for as long as this lives.
pub type Presence = Arc<()>;

static FOUND: Mutex<BTreeMap<Found, Presence>> = Mutex::new(BTreeMap::new());

/// Warns once of each version that cannot be read.
pub fn note(
    Language { name, readable, .. }: &Language,
    version: &str,
    is_readable: bool,
) -> Presence {
    let version: String =
        profiler_model::text::printable(version).chars().take(MAX_VERSION_CHARACTERS).collect();
    let problem = (!is_readable)
        .then(|| format!("the frames of {name} {version} cannot be read, so it has native ones only; use {readable}"));
    let (key, mut found) = (Found { name, version, problem }, lock(&FOUND));
    if !found.contains_key(&key) && found.len() < MAX_LISTED {
        key.problem.iter().for_each(|problem| tracing::warn!("{problem}"));
        found.insert(key.clone(), Presence::default());
    }
    found.get(&key).cloned().unwrap_or_default()
}

/// Each with the number of its sampled processes that are still running.
pub fn found() -> Vec<(Found, usize)> {
    lock(&FOUND)
        .iter()
        .map(|(found, presence)| (found.clone(), Arc::strong_count(presence) - 1))
        .collect()
}
