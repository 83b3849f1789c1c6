//! Keeps the catalog true to the disk: finds the files at start, and notices those that are later
//! removed or damaged.
//!
//! Collection needs the history's lock, and any call to the file system can hang. So each function
//! here looks at the disk first, and only then takes the lock to note what it saw.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use profiler_model::time::hull;

use super::History;
use super::catalog::{Size, Stored, Tier};
use super::database::{self, Database, Span, VERSION};

const SET_ASIDE: &str = "damaged";
/// The status shows only the latest ones. The log has all.
const MAX_LOSSES: usize = 6;

pub fn size(path: &Path) -> Size {
    let sizes = database::files(path).map(|path| path.metadata().map_or(0, |file| file.len()));
    Size { main: sizes[0], total: sizes.iter().sum() }
}

pub fn remove(path: &Path) {
    for file in database::files(path) {
        let _ = fs::remove_file(file);
    }
}

/// `None` if it is gone. A file that merely cannot be reached may come back, and is given the
/// greatest length.
fn length(path: &Path) -> Option<u64> {
    match path.metadata() {
        Ok(file) => Some(file.len()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            None
        }
        Err(_) => Some(u64::MAX),
    }
}

/// As in "samples between A and B". `None` if there is no file of that tier.
fn content(tier: Tier, files: &[Stored]) -> Option<String> {
    let spans = files.iter().filter(|file| file.tier == tier).flat_map(|file| &file.spans);
    let range = hull(spans.map(|span| span.range.clone()))?;
    let what = ["samples", "totals by the minute", "totals by the hour"][tier as usize];
    Some(format!("{what} between {} and {}", range.start.timestamp(), range.end.timestamp()))
}

impl History {
    /// A file that could not be read may have the usual name, and must stay as it is.
    pub(super) fn new_path(&self, tier: Tier, first: &Span) -> PathBuf {
        let mut path = self.directory.join(tier.file_name(first));
        while path.exists() {
            path.set_extension("new.db");
        }
        path
    }

    pub(super) fn cannot_write(&self, error: &anyhow::Error) -> String {
        let (directory, cause) = (self.directory.display(), error.root_cause());
        format!("cannot write to {directory}: {cause}; free some space, or check the disk")
    }

    pub(super) fn find_files(&self) -> Result<()> {
        for entry in fs::read_dir(&self.directory)?.collect::<Result<Vec<_>, _>>()? {
            let (path, name) = (entry.path(), entry.file_name());
            if path.extension().is_some_and(|extension| extension == SET_ASIDE) {
                self.leave(path, "is damaged; remove it when you no longer need it");
            } else if let Some(tier) = name.to_str().and_then(Tier::of_file)
                && let Err(error) = self.adopt(&path, tier)
            {
                self.failed(&path, &error);
            }
        }
        Ok(())
    }

    fn adopt(&self, path: &Path, tier: Tier) -> Result<()> {
        let version = database::version(path)?;
        if version > VERSION {
            let why = format!(
                "is of version {version}, and this agent reads up to {VERSION}; it is left as it is, so upgrade the agent to read it"
            );
            self.leave(path.into(), &why);
            return Ok(());
        }
        let database = Database::for_recovery(path)?;
        // Totalling the file would drop those samples for good.
        if let Some(kind) = database.unknown_kinds()?.first() {
            let why = format!(
                "has samples of the kind {kind:?}, which this agent does not know; it is left as it is, so upgrade the agent to read it"
            );
            self.leave(path.into(), &why);
            return Ok(());
        }
        let spans = database.spans()?;
        database.end_log();
        drop(database);
        // The agent ended between creating it and the first block, or something has emptied it.
        if spans.is_empty() {
            tracing::warn!("{} holds nothing, and is removed", path.display());
            return Ok(fs::remove_file(path)?);
        }
        let size = size(path);
        spans.into_iter().for_each(|span| self.lock().catalog.record(path, tier, span, size));
        Ok(())
    }

    fn leave(&self, path: PathBuf, why: &str) {
        let problem = format!("{} {why}", path.display());
        tracing::warn!("{problem}");
        self.lock().catalog.unused.insert(path, problem);
    }

    /// Sets the file aside if it is damaged, and forgets it if it is gone. Returns what to tell.
    pub(super) fn failed(&self, path: &Path, error: &anyhow::Error) -> String {
        let shown = path.display();
        if length(path).is_none() {
            self.lose(&[path.into()]);
            return format!("{shown} has just been removed; ask again");
        }
        if !database::is_damage(error) {
            let why = format!("cannot be read: {error:#}; check the disk and the file's owner");
            if !self.update(|state| state.catalog.get(path).is_some()) {
                self.leave(path.into(), &why);
            }
            return format!("{shown} {why}");
        }
        self.set_aside(path, &format!("{error:#}"));
        format!(
            "{shown} is damaged ({error:#}), and has been set aside; ask again for what is left"
        )
    }

    fn set_aside(&self, path: &Path, damage: &str) {
        let file = self.lock().catalog.forget(path);
        let aside = path.with_added_extension(SET_ASIDE);
        for (from, to) in database::files(path).iter().zip(database::files(&aside)) {
            let _ = fs::rename(from, to);
        }
        let held = file.and_then(|file| content(file.tier, &[file]));
        let lost = held.map_or(String::new(), |held| format!(", so its {held} are lost"));
        self.leave(
            aside,
            &format!("is damaged ({damage}){lost}; remove it when you no longer need it"),
        );
    }

    /// The catalog no longer has the files that the agent itself removed, so those are no loss.
    fn lose(&self, paths: &[PathBuf]) {
        let files =
            Vec::from_iter(paths.iter().filter_map(|path| self.lock().catalog.forget(path)));
        for held in Tier::ALL.into_iter().filter_map(|tier| content(tier, &files)) {
            let loss = format!(
                "files were removed from {}, so {held} are lost; to free space, lower history.max_size instead",
                self.directory.display()
            );
            tracing::warn!("{loss}");
            let losses = &mut self.lock().losses;
            losses.push_back((Instant::now(), loss));
            losses.drain(..losses.len().saturating_sub(MAX_LOSSES));
        }
    }

    /// Notices the files that are gone or cut short. `release` is called with each of them first,
    /// so that the writer can close the one that it has open.
    pub(super) fn check_files(&self, mut release: impl FnMut(&Path)) {
        let (files, unused) = self.update(|state| {
            let files = state.catalog.all().map(|file| (file.path.clone(), file.size.main));
            (Vec::from_iter(files), Vec::from_iter(state.catalog.unused.keys().cloned()))
        });
        let mut gone = Vec::new();
        for (path, expected) in files {
            let found = length(&path);
            if found >= Some(expected) {
                continue;
            }
            release(&path);
            match found {
                Some(found) => {
                    self.set_aside(&path, &format!("it was cut from {expected} to {found} bytes"))
                }
                None => gone.push(path),
            }
        }
        self.lose(&gone);
        for path in unused.iter().filter(|path| length(path).is_none()) {
            self.lock().catalog.unused.remove(path);
        }
    }
}
