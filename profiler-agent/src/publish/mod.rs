//! Gives the kernel what the agent's walks have needed, so that it can do the next ones itself.
//!
//! Mappings and table pages are published on demand, and the oldest make room. Whatever the kernel
//! then misses costs one more stack copy, which brings it back. Nothing else writes these maps.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::Zeroable;
use lru::LruCache;
use profiler_common::process::{Image, KernelMapping, KernelProcess, MAX_KERNEL_MAPPINGS};
use profiler_common::runtimes::Attachment;
use profiler_common::unwind::table::PageKey;
use rustc_hash::FxHashSet;

use crate::ids::{Pid, RuntimeAddress};
use crate::sys::{FamilyMap, Monotonic, ProcessMap, Programs, TablePages};
use crate::unwind::UnwindTable;

/// 2 KiB each.
pub const MAX_PUBLISHED_PROCESSES: u32 = 4096;
/// What the kernel allocates for a page.
pub const PAGE_BYTES: u64 = 4096;

/// The thread that walks and the thread that drains both ask it. It never waits while it is locked.
pub type SharedPublisher = Arc<Mutex<Publisher>>;

struct Published {
    image: Image,
    version: u64,
    mappings: VecDeque<KernelMapping>,
    attachment: Option<Attachment>,
    /// When the kernel's entry was written. `None` while that has no mappings.
    at: Option<Monotonic>,
}

impl Published {
    /// It has no mappings.
    fn entry(&self) -> KernelProcess {
        KernelProcess {
            image: self.image,
            attachment: self.attachment.unwrap_or(Attachment::zeroed()),
            ..KernelProcess::zeroed()
        }
    }
}

pub struct Publisher {
    process_map: ProcessMap,
    family_map: FamilyMap,
    page_map: TablePages,
    max_pages: usize,
    processes: LruCache<Pid, Published>,
    pages: FxHashSet<PageKey>,
    page_order: VecDeque<PageKey>,
}

impl Publisher {
    pub fn new(programs: &Programs, max_pages: u32) -> Self {
        Self {
            process_map: programs.processes.clone(),
            family_map: programs.families.clone(),
            page_map: programs.table_pages.clone(),
            max_pages: max_pages as usize,
            processes: LruCache::unbounded(),
            pages: FxHashSet::default(),
            page_order: VecDeque::new(),
        }
    }

    pub fn table_bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE_BYTES
    }

    pub fn page(&mut self, key: PageKey, table: &UnwindTable) {
        if self.pages.contains(&key) {
            return;
        }
        if self.pages.len() >= self.max_pages
            && let Some(oldest) = self.page_order.pop_front()
        {
            self.page_map.remove(&oldest);
            self.pages.remove(&oldest);
        }
        match self.page_map.insert(&key, &table.page(key.page)) {
            Ok(()) => {
                self.pages.insert(key);
                self.page_order.push_back(key);
            }
            Err(error) => tracing::debug!("cannot publish a table page: {error}"),
        }
    }

    /// The tables of the mappings that the kernel has.
    pub fn tables_in_use(&self) -> FxHashSet<u32> {
        let mappings = self.processes.iter().flat_map(|(_, published)| &published.mappings);
        mappings.map(|mapping| mapping.table).collect()
    }

    pub fn keep_tables(&mut self, is_kept: impl Fn(u32) -> bool) {
        for key in self.pages.extract_if(|key| !is_kept(key.table)) {
            self.page_map.remove(&key);
        }
        self.page_order.retain(|key| self.pages.contains(key));
    }

    /// All of its pages, unless they would push out too many others.
    pub fn table(&mut self, id: u32, table: &UnwindTable) {
        if table.page_count() <= self.max_pages / 4 {
            (0..table.page_count() as u32)
                .for_each(|page| self.page(PageKey { table: id, page }, table));
        }
    }

    /// `missed_at` is when the kernel found no entry for the process, if it did.
    pub fn process(
        &mut self,
        pid: Pid,
        image: Image,
        version: u64,
        needed: &[KernelMapping],
        attachment: Option<Attachment>,
        missed_at: Option<Monotonic>,
    ) {
        if !self.processes.contains(&pid)
            && self.processes.len() >= MAX_PUBLISHED_PROCESSES as usize
            && let Some((oldest, _)) = self.processes.pop_lru()
        {
            self.process_map.remove(&oldest);
        }
        let published = self.processes.get_or_insert_mut(pid, || Published {
            version,
            mappings: VecDeque::new(),
            attachment: None,
            at: None,
            image,
        });
        if std::mem::replace(&mut published.version, version) != version {
            published.mappings.clear();
            published.attachment = None;
        }
        published.image = image;
        let mut changed = missed_at.is_some_and(|time| Some(time) > published.at);
        if let Some(attachment) = attachment.filter(|_| published.attachment != attachment) {
            (published.attachment, changed) = (Some(attachment), true);
            // This is for the first samples of forked children. A failure costs those the runtime's frames.
            let _ = self.family_map.insert(&image.start_stack, &attachment);
        }
        for mapping in needed {
            if !published.mappings.contains(mapping) {
                // Code that was made at run time grows in place.
                published
                    .mappings
                    .retain(|old| old.end <= mapping.start || old.start >= mapping.end);
                published.mappings.push_back(*mapping);
                changed = true;
            }
        }
        published.mappings.drain(..published.mappings.len().saturating_sub(MAX_KERNEL_MAPPINGS));
        if changed {
            let mapping_count = published.mappings.len() as u64;
            let mut entry = KernelProcess { version, mapping_count, ..published.entry() };
            entry
                .mappings
                .iter_mut()
                .zip(&published.mappings)
                .for_each(|(into, mapping)| *into = *mapping);
            if let Err(error) = self.process_map.insert(&pid, &entry) {
                tracing::debug!(%pid, "cannot publish mappings: {error}");
            }
            published.at = Some(Monotonic::now());
        }
    }

    /// Makes the kernel copy the process's stacks until its mappings are published again. What the
    /// entry says about a runtime still holds, and stays. Returns whether the kernel knew other code
    /// at `mapped`, and so may have walked it by the wrong rules.
    pub fn suspend(&mut self, pid: Pid, mapped: &Range<RuntimeAddress>) -> bool {
        let Some(published) = self.processes.peek_mut(&pid) else { return false };
        let had_mappings = published.at.take().is_some();
        if had_mappings && self.process_map.insert(&pid, &published.entry()).is_err() {
            self.process_map.remove(&pid);
        }
        published.mappings.iter().any(|old| old.start < mapped.end.0 && old.end > mapped.start.0)
    }

    pub fn withdraw(&mut self, pid: Pid) {
        if self.processes.pop(&pid).is_some() {
            self.process_map.remove(&pid);
        }
    }
}
