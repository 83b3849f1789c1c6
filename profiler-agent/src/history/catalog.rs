//! Which files there are, what each holds, and which must go. Nothing here touches the disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use profiler_model::time::{UnixNanos, hull, nanos};

use super::database::Span;
use super::dictionary::FileDictionary;
use super::rows::TICK_NS;
use crate::budget::Budget;

/// The levels of detail that the history keeps, from fine to coarse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Samples,
    Minutes,
    Hours,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Samples, Self::Minutes, Self::Hours];

    pub fn name(self) -> &'static str {
        ["samples", "minutes", "hours"][self as usize]
    }

    pub fn resolution_ns(self) -> u64 {
        [TICK_NS, 60_000_000_000, 3_600_000_000_000][self as usize]
    }

    /// Its files are named like `samples-20300131T0312Z-1896059520000.db`, after their first block.
    pub fn file_name(self, first: &Span) -> String {
        let time = first.range.start.timestamp().strftime("%Y%m%dT%H%MZ");
        format!("{}-{time}-{}.db", self.name(), first.first)
    }

    pub(super) fn of_file(name: &str) -> Option<Self> {
        let (tier, _) = name.strip_suffix(".db")?.split_once('-')?;
        Self::ALL.into_iter().find(|known| known.name() == tier)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Duration,
    pub max_bytes: u64,
    /// This bounds what the history holds in memory.
    pub budget: Budget,
}

impl Retention {
    /// A file goes as a whole, so each holds only a small part of either limit.
    pub fn has_room(&self, file: &Stored, next: &Span) -> bool {
        let start = file.spans.first().map_or(next.range.start, |span| span.range.start);
        file.size.total < self.max_bytes / 16
            && next.range.start.since(start) < nanos(self.max_age) / 7
    }

    /// The writer, a rollup and each query hold a file's dictionary whole, so its size has a limit.
    pub(super) fn may_grow(&self, dictionary: &FileDictionary) -> bool {
        dictionary.bytes() <= (self.budget.0 / 64).clamp(2 << 20, 8 << 20) as usize
    }
}

/// The size of a stored file, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// Of the database itself, which never shrinks unless something damages it.
    pub main: u64,
    /// This includes the files that SQLite keeps beside the database.
    pub total: u64,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub path: PathBuf,
    pub tier: Tier,
    pub size: Size,
    pub spans: Vec<Span>,
}

#[derive(Default)]
pub struct Catalog {
    files: BTreeMap<PathBuf, Stored>,
    /// About each file that is there and is not used.
    pub unused: BTreeMap<PathBuf, String>,
}

impl Catalog {
    /// The span is new, or is the file's last and has grown.
    pub fn record(&mut self, path: &Path, tier: Tier, span: Span, size: Size) {
        let new = || Stored { path: path.into(), tier, size, spans: Vec::new() };
        let file = self.files.entry(path.into()).or_insert_with(new);
        file.spans.pop_if(|last| last.first == span.first);
        file.spans.push(span);
        self.resize(path, size);
    }

    pub fn resize(&mut self, path: &Path, size: Size) {
        if let Some(file) = self.files.get_mut(path) {
            file.size = Size { main: size.main.max(file.size.main), ..size };
        }
    }

    pub fn forget(&mut self, path: &Path) -> Option<Stored> {
        self.files.remove(path)
    }

    pub fn all(&self) -> impl Iterator<Item = &Stored> {
        self.files.values()
    }

    pub fn get(&self, path: &Path) -> Option<&Stored> {
        self.files.get(path)
    }

    /// In the order in which they were written, whatever the clock said then.
    pub fn files(&self, tier: Tier) -> Vec<&Stored> {
        let mut files = Vec::from_iter(self.files.values().filter(|file| file.tier == tier));
        files.sort_by_key(|file| file.spans[0].first);
        files
    }

    pub fn spans(&self, tier: Tier) -> impl Iterator<Item = (&Path, &Span)> {
        self.files(tier)
            .into_iter()
            .flat_map(|file| file.spans.iter().map(|span| (&*file.path, span)))
    }

    pub fn last_number(&self, tier: Tier) -> u64 {
        self.spans(tier).last().map_or(0, |(_, span)| span.last)
    }

    pub fn range(&self, tier: Tier) -> Option<Range<UnixNanos>> {
        hull(self.spans(tier).map(|(_, span)| span.range.clone()))
    }

    pub fn bytes(&self, tier: Tier) -> u64 {
        self.files.values().filter(|file| file.tier == tier).map(|file| file.size.total).sum()
    }

    /// Forgets and returns the next file that must go. It is never the one that is being written.
    pub fn next_to_remove(
        &mut self,
        retention: Retention,
        now: UnixNanos,
        open: Option<&Path>,
    ) -> Option<PathBuf> {
        let is_closed = |file: &&Stored| Some(&*file.path) != open;
        let is_old = |file: &&Stored| {
            file.spans.iter().all(|span| now.since(span.range.end) > nanos(retention.max_age))
        };
        let expired = self.files.values().filter(is_closed).find(is_old);
        let [samples, minutes, hours] = Tier::ALL.map(|tier| self.bytes(tier));
        let surplus = || {
            // Samples go first, but totals do not crowd them out of the last half.
            let order = match retention.max_bytes / 2 {
                half if minutes + hours > half => [Tier::Minutes, Tier::Hours, Tier::Samples],
                _ => Tier::ALL,
            };
            let oldest = order.into_iter().flat_map(|tier| self.files(tier)).find(is_closed);
            oldest.filter(|_| samples + minutes + hours > retention.max_bytes)
        };
        let path = expired.or_else(surplus)?.path.clone();
        self.files.remove(&path);
        Some(path)
    }
}
