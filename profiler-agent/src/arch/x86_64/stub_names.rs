//! Names code that has no symbol after the function that it serves: PLT stubs, and the bodies of
//! the vDSO's functions.

use std::collections::{BTreeMap, HashMap};

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::elf::{self, Elf, Segments};
use crate::elf::{demangle, eh_frame};

/// Maps the address of each stub to its end and its name.
pub struct Stubs(BTreeMap<u64, (u64, String)>);

impl Stubs {
    pub fn of(elf: &Elf, segments: &Segments) -> Self {
        let mut jumps = HashMap::new();
        for (name, stub_bytes) in [(".plt", 16), (".plt.sec", 16), (".plt.got", 8)] {
            let Some(code) = elf::section(elf, name) else { continue };
            for jump in Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE) {
                if jump.flow_control() == FlowControl::IndirectBranch
                    && jump.is_ip_rel_memory_operand()
                {
                    let start = jump.ip() & !(stub_bytes - 1);
                    jumps.insert(
                        jump.ip_rel_memory_address(),
                        (start, start.saturating_add(stub_bytes).max(jump.next_ip())),
                    );
                }
            }
        }
        let symbols = elf.dynamic_symbol_table();
        let named =
            elf.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
                let (start, end) = *jumps.get(&slot)?;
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
        Self(named.chain(vdso_bodies(elf, segments)).collect())
    }

    pub fn name(&self, address: u64) -> Option<String> {
        let (_, (end, symbol)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| symbol.clone())
    }
}

/// An exported function of the vDSO is often one jump to a body with no symbol.
fn vdso_bodies(elf: &Elf, segments: &Segments) -> Vec<(u64, (u64, String))> {
    let exported = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    let body = |symbol: object::read::elf::ElfSymbol64<_>| {
        let name = symbol.name().ok().filter(|name| name.starts_with("__vdso_"))?;
        let code = segments.bytes_from(elf.data(), symbol.address())?;
        let jump = Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE)
            .into_iter()
            .take(2)
            .find(|jump| jump.is_jmp_short_or_near())?;
        let frames = eh_frame::EhFrames::of(elf, segments);
        let body = frames
            .functions()
            .find(|function| function.initial_address() == jump.near_branch_target())?;
        Some((body.initial_address(), (body.end_address(), name.to_string())))
    };
    exported.filter_map(body).collect()
}
