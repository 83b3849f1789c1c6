//! The files that debuginfod servers have sent. It is laid out as elfutils does, so that it is
//! shared with gdb: `BUILD_ID/debuginfo`, which is empty if no server had the file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

const FILE: &str = "debuginfo";
/// These three are the defaults of elfutils.
const REMEMBER_MISS: Duration = Duration::from_secs(600);
const KEEP_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);
const PRUNE_EVERY: Duration = Duration::from_secs(24 * 3600);
/// A user of elfutils sets another age in this file, in seconds.
const KEEP_UNUSED_SETTING: &str = "max_unused_age_s";
/// It is as old as the last pruning. elfutils has its own, since it prunes other files too.
const PRUNED: &str = "profiler_pruned";

pub struct Cache(pub PathBuf);

/// A time in the future counts as long ago, so that a clock that was set back pins nothing.
fn is_within(time: io::Result<SystemTime>, age: Duration) -> bool {
    const SKEW: Duration = Duration::from_secs(60);
    let since = |time| (SystemTime::now() + SKEW).duration_since(time).ok();
    time.ok().and_then(since).is_some_and(|since| since < age.saturating_add(SKEW))
}

/// Puts a new empty file in the place of an empty one, or of none. It follows no link.
fn renew_empty(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if fs::symlink_metadata(path).is_ok_and(|old| old.len() == 0) {
        fs::remove_file(path)?;
    }
    File::create_new(path).map(drop)
}

fn is_empty_and_within(path: &Path, age: Duration) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.len() == 0 && is_within(file.modified(), age))
}

impl Cache {
    /// `id` is a build id in hexadecimal.
    pub fn path(&self, id: &str) -> PathBuf {
        self.0.join(id).join(FILE)
    }

    /// Many file systems do not keep the time of access by themselves.
    pub fn note_use(&self, id: &str) {
        let (now, same) = (TimeSpec::UTIME_NOW, TimeSpec::UTIME_OMIT);
        let _ = utimensat(AT_FDCWD, &self.path(id), &now, &same, UtimensatFlags::NoFollowSymlink);
    }

    pub fn note_miss(&self, id: &str) {
        if let Err(error) = renew_empty(&self.path(id)) {
            tracing::debug!("debuginfod will be asked for {id} again: {error}");
        }
    }

    pub fn missed_lately(&self, id: &str) -> bool {
        is_empty_and_within(&self.path(id), REMEMBER_MISS)
    }

    /// Removes the debug files that nobody has used for a week, at most once a day. The directory
    /// is the user's choice, so nothing else in it is touched.
    pub fn prune(&self) {
        let stamp = self.0.join(PRUNED);
        if is_empty_and_within(&stamp, PRUNE_EVERY) || renew_empty(&stamp).is_err() {
            return;
        }
        let setting = fs::read_to_string(self.0.join(KEEP_UNUSED_SETTING)).unwrap_or_default();
        let keep = setting.trim().parse().map_or(KEEP_UNUSED, Duration::from_secs);
        let is_unused = |file: fs::Metadata| {
            file.is_file() && !is_within(file.accessed(), keep) && !is_within(file.modified(), keep)
        };
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let is_build_id = hex::decode(entry.file_name().as_encoded_bytes()).is_ok();
            let file = entry.path().join(FILE);
            if is_build_id
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && fs::symlink_metadata(&file).is_ok_and(is_unused)
            {
                // The directory stays if it holds anything else.
                let _ = fs::remove_file(file).and_then(|()| fs::remove_dir(entry.path()));
            }
        }
    }
}
