//! How far each reader has come, as the number of a block. It survives a restart.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use profiler_model::time::UnixNanos;

const FILE_NAME: &str = "cursors.json";

#[derive(serde::Serialize, serde::Deserialize)]
struct Cursor {
    number: u64,
    used_unix_ns: i64,
}

pub struct Cursors {
    path: PathBuf,
    by_name: BTreeMap<String, Cursor>,
}

impl Cursors {
    pub(super) fn read(directory: &Path) -> Self {
        let path = directory.join(FILE_NAME);
        let parsed = std::fs::read(&path).ok().map(|bytes| serde_json::from_slice(&bytes));
        let by_name = parsed.and_then(|parsed| {
            parsed
                .inspect_err(|error| {
                    tracing::warn!(?path, "pushes and scrapes start anew: {error}")
                })
                .ok()
        });
        Self { path, by_name: by_name.unwrap_or_default() }
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        Some(self.by_name.get(name)?.number)
    }

    pub(super) fn furthest(&self) -> u64 {
        self.by_name.values().map(|cursor| cursor.number).max().unwrap_or(0)
    }

    /// Forgets those with this prefix that have not been used since then, and counts the rest.
    pub fn count(&mut self, prefix: &str, used_since: UnixNanos) -> usize {
        self.by_name.retain(|name, cursor| {
            !name.starts_with(prefix) || cursor.used_unix_ns >= used_since.0
        });
        self.by_name.keys().filter(|name| name.starts_with(prefix)).count()
    }

    /// On a full disk it holds only until the agent ends.
    pub fn set(&mut self, name: &str, number: u64) {
        self.by_name.insert(name.into(), Cursor { number, used_unix_ns: UnixNanos::now().0 });
        let new = self.path.with_added_extension("new");
        let written = serde_json::to_vec(&self.by_name)
            .map_err(Into::into)
            .and_then(|bytes| std::fs::write(&new, bytes));
        if let Err(error) = written.and_then(|()| std::fs::rename(&new, &self.path)) {
            tracing::debug!(path = ?self.path, "cursors are not saved: {error}");
        }
    }
}
