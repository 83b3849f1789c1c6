//! Compiles a file's unwind table. It runs in a worker.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::read::elf::ProgramHeader;
use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind,
};
use profiler_common::unwind::{Rule, register};

use super::table::{MAX_WORDS, Table};
use super::{eh_frame, infer};
use crate::binaries::eh_frame::Frames;
use crate::binaries::elf::{Elf, Layout, NOT_NATIVE_ELF, Placed};
use crate::binaries::worker::Job;
use crate::kernel::memory;
use crate::runtimes::{cpython, go};

/// More code than this in one run with no `.eh_frame` comes from a compiler with its own
/// conventions, such as V8's, which keeps frame pointers.
const MAX_INFERRED_RUN: usize = 1 << 20;
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Compiled {
    pub table: Table,
    pub python: Option<std::sync::Arc<cpython::Build>>,
}

#[derive(Default)]
pub struct Compiler;

impl Job for Compiler {
    const NAME: &str = "profiler-unwind";
    const TIME_LIMIT: Duration = Duration::from_secs(10);
    type Request = ();
    type Answer = Compiled;

    fn answer(&mut self, (): (), file: Option<File>) -> Result<Compiled> {
        compile(&memory::map_in_worker(&file.context("no file came")?)?)
    }
}

fn compile(bytes: &[u8]) -> Result<Compiled> {
    let elf = Elf::parse(bytes).context(NOT_NATIVE_ELF)?;
    ensure!(elf.architecture() == Architecture::X86_64, NOT_NATIVE_ELF);
    let layout = Layout::of(&elf);
    let mut described = Vec::new();
    let mut covered = eh_frame::translate(&Frames::of(&elf, &layout), &mut described)?;
    if let Some(table) = go::locate(&elf, &layout).and_then(|places| go::Table::new(bytes, places))
    {
        covered.extend(go::unwind_rows(&table, &mut described, MAX_WORDS));
    }
    covered.sort_by_key(|range| range.start);

    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let functions: BTreeSet<_> = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .map(|symbol| symbol.address())
        .collect();
    let entry = program_entry(&elf);
    let mut rows = Vec::new();
    for (name, code) in code_sections(&elf, &layout) {
        rows.push((code.range().end, Rule::GUESS));
        for gap in gaps(code.range(), &covered).into_iter().filter_map(|gap| code.slice(gap)) {
            if STUB_SECTIONS.contains(&name) {
                stub_rows(gap, &mut rows);
            } else if gap.bytes.len() > MAX_INFERRED_RUN {
                rows.push((gap.address, Rule::GUESS));
            } else {
                infer::infer(gap, &functions, entry, &mut rows);
            }
        }
    }
    // Where both have a row at one address, the compiler's own comes last and holds.
    let rows = rows.into_iter().chain(described);
    let in_file = rows
        .filter_map(|(address, rule)| Some((layout.offset_of(address)?.try_into().ok()?, rule)));
    Ok(Compiled {
        table: Table::build(in_file.collect())?,
        python: cpython::Build::of(&elf, &layout).map(Into::into),
    })
}

fn code_sections<'a>(elf: &Elf<'a>, layout: &Layout) -> Vec<(&'a str, Placed<'a>)> {
    let sections = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let placed = sections.filter_map(|section| {
        Some((
            section.name().ok()?,
            Placed { address: section.address(), bytes: section.data().ok()? },
        ))
    });
    let mut found: Vec<_> = placed.collect();
    if found.is_empty() {
        let segments = layout.segments().iter().filter(|segment| segment.executable);
        found.extend(segments.filter_map(|segment| Some(("", segment.contents(elf.data())?))));
    }
    found
}

/// Linkers give libraries an entry point too, which is not where any stack starts.
fn program_entry(elf: &Elf) -> Option<u64> {
    let endian = elf.endian();
    let has_loader = elf
        .elf_program_headers()
        .iter()
        .any(|header| header.p_type(endian) == object::elf::PT_INTERP);
    let imports = || {
        elf.dynamic_symbols()
            .any(|symbol| symbol.is_undefined() && symbol.is_global() && !symbol.is_weak())
    };
    (elf.kind() == ObjectKind::Executable || has_loader || !imports()).then(|| elf.entry())
}

/// The parts of `code` that are in none of `covered`, which is sorted.
fn gaps(code: Range<u64>, covered: &[Range<u64>]) -> Vec<Range<u64>> {
    let first = covered.partition_point(|range| range.start < code.start).saturating_sub(1);
    let (mut found, mut next) = (Vec::new(), code.start);
    for range in covered[first..].iter().take_while(|range| range.start < code.end) {
        found.push(next..range.start);
        next = next.max(range.end);
    }
    found.push(next..code.end);
    found.retain(|gap| !gap.is_empty());
    found
}

/// lld writes no `.eh_frame` for its PLT.
fn stub_rows(stubs: Placed, rows: &mut Vec<(u64, Rule)>) {
    const PUSH_FROM_GOT: [u8; 2] = [0xff, 0x35];
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let Range { start, end } = stubs.range();
    if !stubs.bytes.starts_with(&PUSH_FROM_GOT) {
        rows.push((start, Rule::offset(register::SP, 8)));
        return;
    }
    // Lazy stubs push a word and jump to a first entry, which pushes another.
    rows.push((start, Rule::offset(register::SP, 16)));
    rows.push((start.wrapping_add(6), Rule::offset(register::SP, 24)));
    let pushed_from = if stubs.bytes.get(16..20) == Some(&ENDBR64) { 9 } else { 11 };
    eh_frame::stub_rows(start.saturating_add(16)..end, pushed_from, rows);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn vdso() -> Vec<u8> {
        std::fs::read(
            crate::binaries::Handle::of(memory::vdso_copy().unwrap()).unwrap().proc_path(),
        )
        .unwrap()
    }

    #[test]
    fn a_function_starts_with_its_return_address_on_top_of_the_stack() {
        let bytes = vdso();
        let elf = Elf::parse(&*bytes).unwrap();
        let symbol =
            elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("clock_gettime")).unwrap();
        let offset = Layout::of(&elf).offset_of(symbol.address()).unwrap() as u32;
        assert_eq!(
            compile(&bytes).unwrap().table.find(offset, &mut Vec::new()),
            Some(Rule::offset(register::SP, 8))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_damaged_file_gives_an_error_or_a_table_that_answers(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..40),
            offset in 0..10_000u32,
        ) {
            let mut bytes = vdso();
            damage.into_iter().for_each(|(position, byte)| *position.get_mut(&mut bytes) = byte);
            prop_assert!(compile(&bytes).ok().is_none_or(|compiled| compiled.table.find(offset, &mut Vec::new()).is_some()));
        }
    }
}
