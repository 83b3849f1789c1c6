//! Names code that has no symbol after the function that it serves: PLT stubs, and the bodies of
//! the vDSO's functions.

use std::collections::{BTreeMap, HashMap};

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::elf::{self, Elf, Segments};
use crate::elf::{demangle, eh_frame};

/// Maps the address of each stub to its end and its name.
pub struct Stubs(BTreeMap<u64, (u64, String)>);

impl Stubs {
    pub fn of(elf: &Elf, segments: &Segments) -> Self {
        let Some(architecture) = super::of_file(elf) else { return Self(BTreeMap::new()) };
        let sections =
            elf::STUB_SECTIONS.iter().filter_map(|name| Some((elf::section(elf, name)?, name)));
        let jumps = HashMap::<_, _>::from_iter(
            sections.flat_map(|(code, name)| (architecture.stub_slots)(code, name)),
        );
        let symbols = elf.dynamic_symbol_table();
        let named =
            elf.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
                let std::ops::Range { start, end } = jumps.get(&slot)?.clone();
                let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                Some((
                    start,
                    (
                        end,
                        symbols
                            .as_ref()?
                            .symbol_by_index(index)
                            .ok()?
                            .name()
                            .ok()
                            .map(|name| format!("{}@plt", demangle(name)))?,
                    ),
                ))
            });
        Self(named.chain(vdso_bodies(elf, segments, architecture)).collect())
    }

    pub fn name(&self, address: u64) -> Option<String> {
        let (_, (end, symbol)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| symbol.clone())
    }
}

/// An exported function of the vDSO is often one jump to a body with no symbol.
fn vdso_bodies(
    elf: &Elf,
    segments: &Segments,
    architecture: &super::Architecture,
) -> Vec<(u64, (u64, String))> {
    let exported = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    let body = |symbol: object::read::elf::ElfSymbol64<_>| {
        let name = symbol.name().ok().filter(|name| name.starts_with("__vdso_"))?;
        let code = segments.bytes_from(elf.data(), symbol.address())?;
        let target = (architecture.only_jump)(code)?;
        let frames = eh_frame::EhFrames::of(elf, segments);
        let body = frames.functions().find(|function| function.initial_address() == target)?;
        Some((body.initial_address(), (body.end_address(), name.to_string())))
    };
    exported.filter_map(body).collect()
}
