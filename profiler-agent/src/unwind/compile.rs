//! Compiles a file's unwind table. It runs in a worker.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use profiler_common::unwind::Rule;

use super::table::UnwindTable;
use crate::arch;
use crate::binaries::worker::Job;
use crate::elf::eh_frame::EhFrames;
use crate::elf::{Elf, NOT_NATIVE_ELF, Placed, STUB_SECTIONS, Segments};
use crate::runtimes::{self, Recognition};
use crate::sys::memory;

/// More code than this in one run with no `.eh_frame` comes from a compiler with its own
/// conventions, such as V8's, which keeps frame pointers.
const MAX_INFERRED_RUN: usize = 1 << 20;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Compiled {
    pub table: UnwindTable,
    /// Set if the file is a runtime that keeps frames of its own.
    pub runtime: Option<Recognition>,
}

/// The parts of [`Compiled`] that are asked for. The others stay empty.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Wanted {
    pub table: bool,
    pub runtime: bool,
}

#[derive(Default)]
pub struct Compiler;

impl Job for Compiler {
    const NAME: &str = "profiler-unwind";
    const TIME_LIMIT: Duration = Duration::from_secs(10);
    type Request = Wanted;
    type Answer = Compiled;

    fn answer(&mut self, wanted: Wanted, file: Option<File>) -> Result<Compiled> {
        compile(&memory::map_in_worker(&file.context("no file came")?)?, wanted)
    }
}

fn compile(bytes: &[u8], wanted: Wanted) -> Result<Compiled> {
    let elf = Elf::parse(bytes).context(NOT_NATIVE_ELF)?;
    let architecture = arch::of_file(&elf).context(NOT_NATIVE_ELF)?;
    let segments = Segments::of(&elf);
    let is_native = architecture.elf == arch::NATIVE.elf;
    let runtime =
        (wanted.runtime && is_native).then(|| runtimes::recognise(&elf, &segments)).flatten();
    if !wanted.table {
        return Ok(Compiled { table: UnwindTable::build(Vec::new())?, runtime });
    }
    let mut described = Vec::new();
    let mut covered = (architecture.translate)(&EhFrames::of(&elf, &segments), &mut described)?;
    if let Some(table) = runtimes::function_table(&elf, &segments) {
        covered.extend(table.unwind_rows(bytes, &mut described));
    }
    covered.sort_by_key(|range| range.start);

    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let functions: BTreeSet<_> = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .map(|symbol| symbol.address())
        .collect();
    let entry = program_entry(&elf);
    let mut rows = Vec::new();
    for (name, code) in code_sections(&elf, &segments) {
        rows.push((code.range().end, Rule::GUESS));
        for gap in gaps(code.range(), &covered).into_iter().filter_map(|gap| code.slice(gap)) {
            if STUB_SECTIONS.contains(&name) {
                (architecture.stub_rules)(gap, &mut rows);
            } else if gap.bytes.len() > MAX_INFERRED_RUN {
                rows.push((gap.address, Rule::GUESS));
            } else {
                (architecture.infer)(gap, &functions, entry, &mut rows);
            }
        }
    }
    // Where both have a row at one address, the compiler's own comes last and holds.
    described.splice(..0, rows);
    let in_file = described
        .into_iter()
        .filter_map(|(address, rule)| Some((segments.offset_of(address)?.0, rule)));
    Ok(Compiled { table: UnwindTable::build(in_file.collect())?, runtime })
}

fn code_sections<'a>(elf: &Elf<'a>, segments: &Segments) -> Vec<(&'a str, Placed<'a>)> {
    let sections = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let placed = sections.filter_map(|section| {
        Some((
            section.name().ok()?,
            Placed { address: section.address(), bytes: section.data().ok()? },
        ))
    });
    let mut found: Vec<_> = placed.collect();
    if found.is_empty() {
        let segments = segments.all().iter().filter(|segment| segment.executable);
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ALL: Wanted = Wanted { table: true, runtime: true };

    fn vdso() -> Vec<u8> {
        std::fs::read(
            crate::binaries::Handle::of(memory::vdso_copy().unwrap()).unwrap().proc_path(),
        )
        .unwrap()
    }

    #[test]
    fn a_function_starts_with_its_return_address_where_the_call_has_put_it() {
        let bytes = vdso();
        let elf = Elf::parse(&*bytes).unwrap();
        let symbol = elf
            .dynamic_symbols()
            .find(|symbol| symbol.name().is_ok_and(|name| name.ends_with("_clock_gettime")))
            .unwrap();
        let offset = Segments::of(&elf).offset_of(symbol.address()).unwrap().0 as u32;
        assert_eq!(
            compile(&bytes, ALL).unwrap().table.find(offset, &mut |_| ()),
            Some(profiler_common::arch::AT_ENTRY)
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
            prop_assert!(compile(&bytes, ALL).ok().is_none_or(|compiled| compiled.table.find(offset, &mut |_| ()).is_some()));
        }
    }
}
