//! Finds the unwind rule for an address: in a per-CPU cache, else in the published tables.

use core::ops::ControlFlow;

use bytemuck::Zeroable;
use profiler_common::process::{KernelMapping, KernelProcess, MAX_KERNEL_MAPPINGS, NO_TABLE};
use profiler_common::unwind::Rule;
use profiler_common::unwind::table::{
    MAX_SEARCH_STEPS, PAGE_WORDS, Page, PageKey, Search, Words, rule_at,
};

use super::cache::Cache;
use crate::maps::{SPREAD, TABLE_PAGES, opaque};
use crate::repeat::{Body, repeat};

#[repr(C)]
pub struct Rules {
    address: u64,
    mapping: KernelMapping,
    search: Search,
    cache: Cache<Rule, 896>,
}

impl Rules {
    /// `None` when the agent has not published what it takes.
    #[inline(always)]
    pub fn find(&mut self, process: &KernelProcess, address: u64) -> Option<Rule> {
        // A new version leaves the old entries unreachable, so nothing has to clear them.
        let key = address.wrapping_add((process.version + 1).wrapping_mul(SPREAD));
        if let Some(rule) = self.cache.find(key) {
            return Some(*rule);
        }
        let rule = self.look_up(process, address)?;
        *self.cache.add(key, |_| false)? = rule;
        Some(rule)
    }

    #[inline(always)]
    fn look_up(&mut self, process: &KernelProcess, address: u64) -> Option<Rule> {
        self.address = address;
        self.mapping = KernelMapping::zeroed();
        repeat(process.mapping_count as u32, FindMapping { rules: self, process });
        if self.mapping.end == 0 {
            return None;
        }
        if self.mapping.table == NO_TABLE {
            return Some(Rule::GUESS);
        }
        let within = self.address.wrapping_sub(self.mapping.start) as u32;
        let offset = within.wrapping_add(self.mapping.file_offset);
        let mut pages = Pages::starting_at(self.mapping.table, 0)?;
        self.search = Search::begin(&mut { pages }, offset)?;
        let rows = Pages::starting_at(self.mapping.table, self.search.next_position())?;
        repeat(MAX_SEARCH_STEPS, Narrow { search: &mut self.search, rows });
        if !self.search.is_done() {
            return None;
        }
        let position = self.search.rule_position(&mut { rows })?;
        rule_at(position, &mut pages)
    }
}

/// Only mappings that walks have met are published, so there are few, and a scan does.
struct FindMapping<'a> {
    rules: &'a mut Rules,
    process: &'a KernelProcess,
}

impl Body for FindMapping<'_> {
    #[inline(always)]
    fn round(&mut self, index: u32) -> ControlFlow<()> {
        let index = opaque(&(index as usize));
        if index >= MAX_KERNEL_MAPPINGS {
            return ControlFlow::Break(());
        }
        let mapping = &self.process.mappings[index];
        if !(mapping.start..mapping.end).contains(&self.rules.address) {
            return ControlFlow::Continue(());
        }
        self.rules.mapping = *mapping;
        ControlFlow::Break(())
    }
}

struct Narrow<'a> {
    search: &'a mut Search,
    rows: Pages,
}

impl Body for Narrow<'_> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        if self.search.is_done() || self.search.narrow(&mut { self.rows }).is_none() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}

/// A table with the page that was last used, which spares most lookups in the map.
#[derive(Clone, Copy)]
struct Pages {
    key: PageKey,
    page: &'static Page,
}

impl Pages {
    #[inline(always)]
    fn starting_at(table: u32, position: u32) -> Option<Self> {
        let key = PageKey { table, page: position / PAGE_WORDS as u32 };
        // SAFETY: the kernel keeps an entry's memory valid while a program runs.
        Some(Self { key, page: unsafe { TABLE_PAGES.get(key) }? })
    }
}

impl Words for Pages {
    #[inline(always)]
    fn word(&mut self, position: u32) -> Option<u32> {
        if position / PAGE_WORDS as u32 != self.key.page {
            *self = Self::starting_at(self.key.table, position)?;
        }
        self.page.get(opaque(&(position as usize % PAGE_WORDS))).copied()
    }
}
