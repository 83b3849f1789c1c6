//! Go: names, lines, inlined frames and unwind rules from the table that its own runtime uses.
//! Stripping cannot remove it. All of this runs in a worker.

mod locate;
mod pclntab;
mod rules;

use std::ops::Range;

use pclntab::{Pclntab, Places};
use profiler_common::unwind::Rule;
use profiler_common::unwind::table::MAX_WORDS;

use super::frames::SourceLine;
use super::interface::{FunctionTable, Runtime};
use crate::elf::{Elf, Segments};

pub struct Go;

impl Runtime for Go {
    fn function_table(&self, elf: &Elf, segments: &Segments) -> Option<Box<dyn FunctionTable>> {
        locate::is_go(elf).then(|| Box::new(GoBinary(locate::locate(elf, segments))) as _)
    }

    fn own_heap(&self, elf: &Elf, _: &Segments) -> Option<&'static str> {
        locate::is_go(elf).then_some(
            "Go's own heap is not seen, only what C code allocates; for Go's objects, use the heap profile of runtime/pprof or net/http/pprof",
        )
    }
}

/// `None` if its table has an unknown layout.
struct GoBinary(Option<Places>);

impl GoBinary {
    fn table<'a>(&self, file: &'a [u8]) -> Option<Pclntab<'a>> {
        Pclntab::new(file, self.0?)
    }
}

impl FunctionTable for GoBinary {
    fn unwind_rows(&self, file: &[u8], rows: &mut Vec<(u64, Rule)>) -> Vec<Range<u64>> {
        self.table(file)
            .map(|table| rules::unwind_rows(&table, rows, MAX_WORDS))
            .unwrap_or_default()
    }

    fn lines(&self, file: &[u8], address: u64) -> Option<Vec<SourceLine>> {
        let owned = |pclntab::Line { function, file, line, start_line }| SourceLine {
            function: function.into(),
            file: file.into(),
            line,
            start_line,
        };
        Some(self.table(file)?.lines(address)?.into_iter().map(owned).collect())
    }

    fn functions(&self, file: &[u8]) -> Vec<(Option<String>, Range<u64>)> {
        let described = |function: pclntab::Function| {
            let start = function.addresses.start;
            let end = function.stack_sizes().last().map_or(start, |(run, _)| run.end);
            (function.name().map(String::from), start..end)
        };
        self.table(file).iter().flat_map(Pclntab::functions).map(described).collect()
    }

    /// A Go binary may hold C too, whose names have no package.
    fn runs_in_coroutine(&self, function: &str) -> bool {
        function.contains('.')
    }

    fn limit(&self, file: &[u8]) -> Option<&'static str> {
        match self.0.zip(self.table(file)) {
            Some((places, table)) => (places.function_data.is_none() && table.has_inline_trees()).then_some(
                "its Go runtime has an unknown layout, so inlined functions count towards their callers; upgrade the profiler, or build with an earlier Go",
            ),
            None => Some(
                "its Go function table has an unknown layout, so names come only from its symbols and DWARF; build with Go 1.18 or later, or upgrade the profiler",
            ),
        }
    }
}
