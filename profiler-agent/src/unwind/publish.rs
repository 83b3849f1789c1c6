//! Gives the kernel what the agent's walks have needed, so that it can do the next ones itself.
//!
//! Mappings and table pages are published on demand, and the oldest make room. Whatever the kernel
//! then misses costs one more stack copy, which brings it back.

use std::collections::VecDeque;

use bytemuck::Zeroable;
use lru::LruCache;
use profiler_common::process::{Image, KernelMapping, KernelProcess, MAX_KERNEL_MAPPINGS};
use profiler_common::python::Interpreter;
use profiler_common::unwind::table::PageKey;
use rustc_hash::FxHashSet;

use super::table::Table;
use crate::kernel::{Monotonic, ProcessMap, TablePages};

/// 2 KiB each.
pub const MAX_PUBLISHED_PROCESSES: u32 = 4096;
/// What the kernel allocates for a page.
pub const PAGE_BYTES: u64 = 4096;

struct Published {
    version: u64,
    mappings: VecDeque<KernelMapping>,
    python: Option<Interpreter>,
    at: Monotonic,
}

pub struct Publisher {
    process_map: ProcessMap,
    page_map: TablePages,
    max_pages: usize,
    processes: LruCache<u32, Published>,
    pages: FxHashSet<PageKey>,
    page_order: VecDeque<PageKey>,
}

impl Publisher {
    pub fn new(process_map: ProcessMap, page_map: TablePages, max_pages: u32) -> Self {
        Self {
            process_map,
            page_map,
            max_pages: max_pages as usize,
            processes: LruCache::unbounded(),
            pages: FxHashSet::default(),
            page_order: VecDeque::new(),
        }
    }

    pub fn table_bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE_BYTES
    }

    pub(super) fn page(&mut self, key: PageKey, table: &Table) {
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
    pub(super) fn tables_in_use(&self) -> FxHashSet<u32> {
        let mappings = self.processes.iter().flat_map(|(_, published)| &published.mappings);
        mappings.map(|mapping| mapping.table).collect()
    }

    pub(super) fn keep_tables(&mut self, is_kept: impl Fn(u32) -> bool) {
        for key in self.pages.extract_if(|key| !is_kept(key.table)) {
            self.page_map.remove(&key);
        }
        self.page_order.retain(|key| self.pages.contains(key));
    }

    /// All of its pages, unless they would push out too many others.
    pub(super) fn table(&mut self, id: u32, table: &Table) {
        if table.page_count() <= self.max_pages / 4 {
            (0..table.page_count() as u32)
                .for_each(|page| self.page(PageKey { table: id, page }, table));
        }
    }

    /// `missed_at` is when the kernel found no entry for the process, if it did.
    pub(super) fn process(
        &mut self,
        pid: u32,
        image: Image,
        version: u64,
        needed: &[KernelMapping],
        python: Option<Interpreter>,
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
            python: None,
            at: Monotonic(0),
        });
        if std::mem::replace(&mut published.version, version) != version {
            published.mappings.clear();
            published.python = None;
        }
        // The thread that drains the rings takes an entry away when a file is mapped.
        let mut changed = missed_at.is_some_and(|time| time > published.at);
        changed |= python.is_some() && std::mem::replace(&mut published.python, python) != python;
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
            let mut entry = KernelProcess {
                image,
                version,
                mapping_count,
                python: published.python.unwrap_or(Interpreter::zeroed()),
                ..KernelProcess::zeroed()
            };
            entry
                .mappings
                .iter_mut()
                .zip(&published.mappings)
                .for_each(|(into, mapping)| *into = *mapping);
            if let Err(error) = self.process_map.insert(&pid, &entry) {
                tracing::debug!(pid, "cannot publish mappings: {error}");
            }
            published.at = Monotonic::now();
        }
    }

    pub fn withdraw(&mut self, pid: u32) {
        if self.processes.pop(&pid).is_some() {
            self.process_map.remove(&pid);
        }
    }
}
