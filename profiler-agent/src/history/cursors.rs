//! How far each reader has come, as the number of a block. It survives a restart.
//!
//! Only [`Cursors::save`] touches the disk, and it holds up none of the other methods.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use profiler_model::time::UnixNanos;

use crate::lock;

const FILE_NAME: &str = "cursors.json";

#[derive(serde::Serialize, serde::Deserialize)]
struct Cursor {
    number: u64,
    used_unix_ns: i64,
}

impl Cursor {
    fn at(number: u64) -> Self {
        Self { number, used_unix_ns: UnixNanos::now().0 }
    }
}

pub struct Cursors {
    /// Whoever writes the file holds this, so that an older state cannot replace a newer one.
    path: Mutex<PathBuf>,
    by_name: Mutex<BTreeMap<String, Cursor>>,
    is_saved: AtomicBool,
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
        Self {
            path: path.into(),
            by_name: Mutex::new(by_name.unwrap_or_default()),
            is_saved: true.into(),
        }
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        Some(lock(&self.by_name).get(name)?.number)
    }

    pub(super) fn furthest(&self) -> u64 {
        lock(&self.by_name).values().map(|cursor| cursor.number).max().unwrap_or(0)
    }

    /// Starts a new cursor at `number`, unless there are already `most` with this prefix.
    pub fn get_or_start(&self, name: &str, number: u64, prefix: &str, most: usize) -> Option<u64> {
        let mut by_name = lock(&self.by_name);
        if !by_name.contains_key(name)
            && by_name.keys().filter(|name| name.starts_with(prefix)).count() < most
        {
            by_name.insert(name.into(), Cursor::at(number));
            self.mark_unsaved();
        }
        Some(by_name.get(name)?.number)
    }

    pub fn set(&self, name: &str, number: u64) {
        lock(&self.by_name).insert(name.into(), Cursor::at(number));
        self.mark_unsaved();
    }

    /// Forgets those with this prefix that were last used before `since`. The ones that are named
    /// in `in_use` count as used now.
    pub fn forget_unused(&self, prefix: &str, since: UnixNanos, in_use: &[&str]) {
        let mut by_name = lock(&self.by_name);
        let before = by_name.len();
        by_name.retain(|name, cursor| {
            if in_use.contains(&name.as_str()) {
                *cursor = Cursor::at(cursor.number);
            }
            !name.starts_with(prefix) || cursor.used_unix_ns >= since.0
        });
        if by_name.len() < before {
            self.mark_unsaved();
        }
    }

    pub(super) fn mark_unsaved(&self) {
        self.is_saved.store(false, Ordering::SeqCst);
    }

    /// Writes the file if a cursor has changed. The history's writer calls this with each block, so
    /// a failure is made good once the disk works again.
    pub fn save(&self) {
        let path = lock(&self.path);
        if self.is_saved.swap(true, Ordering::SeqCst) {
            return;
        }
        let (bytes, new) =
            (serde_json::to_vec(&*lock(&self.by_name)), path.with_added_extension("new"));
        let written = bytes.map_err(Into::into).and_then(|bytes| std::fs::write(&new, bytes));
        if let Err(error) = written.and_then(|()| std::fs::rename(&new, &*path)) {
            tracing::debug!(path = ?*path, "cursors are not saved: {error}");
            self.mark_unsaved();
        }
    }
}
